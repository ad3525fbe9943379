full_sources += files('pressure.c', 'switches.c', 'throttling.c')
