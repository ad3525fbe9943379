full_sources += files('cfi.c', 'debug_frame.c', 'expression.c', 'instructions.c', 'unwind.c')
full_deps += [dependency('libdw'), dependency('libelf')]
