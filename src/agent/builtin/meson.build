core_sources += files('handler.c', 'listener.c', 'loader.c', 'sampler.c',
                      'timers.c', 'visitor.c')
