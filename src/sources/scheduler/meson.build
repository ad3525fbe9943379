full_sources += files('group_time.c', 'pressure.c', 'switches.c', 'throttling.c', 'wakeups.c')
