full_sources += files('budget.c', 'buffer.c', 'capture.c', 'kernel_copy.c', 'pmu.c', 'source.c')
