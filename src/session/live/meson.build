full_sources += files('history.c', 'own_recordings.c', 'periods.c', 'profile.c')
