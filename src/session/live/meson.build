full_sources += files('own_recordings.c', 'periods.c', 'profile.c')
