full_sources += files('counts.c', 'exposition.c', 'metrics.c', 'shared.c', 'spans.c', 'units.c')
