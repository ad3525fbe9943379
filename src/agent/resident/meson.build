core_sources += files('handler.c', 'listener.c', 'loader.c', 'privileges.c', 'resident.c',
                      'timers.c', 'visitor.c')
