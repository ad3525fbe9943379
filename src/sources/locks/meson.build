full_sources += files('blame.c', 'names.c', 'source.c', 'steps.c')
