full_sources += files('pressure.c', 'throttling.c')
