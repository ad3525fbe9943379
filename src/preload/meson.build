preload_sources = files('descriptors.c', 'exec.c', 'filter_check.c', 'libraries.c', 'limits.c',
                        'process.c', 'real.c', 'seccomp.c', 'signal_stack.c', 'signals.c',
                        'system_calls.c', 'threads.c')
preload_dir = get_option('libdir') / 'ownperf'
