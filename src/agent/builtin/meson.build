core_sources += files('connection.c', 'handler.c', 'libraries.c', 'listener.c', 'sampler.c',
                      'threads.c')
