executable('pairs', 'pairs.c', c_args: '-fno-builtin')
