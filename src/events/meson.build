full_sources += files('schema.c', 'tracepoint.c')
