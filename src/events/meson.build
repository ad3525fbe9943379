full_sources += files('roles.c', 'tracepoint.c')
