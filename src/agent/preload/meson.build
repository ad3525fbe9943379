# library_copies.c comes last, so that its large table does not part the other variables, which
# every process writes to.
preload_sources = files('descriptors.c', 'exec.c', 'filter_check.c', 'libraries.c', 'limits.c',
                        'process.c', 'real.c', 'seccomp.c', 'signal_stack.c', 'signals.c',
                        'system_calls.c', 'threads.c', 'library_copies.c')
preload_dir = get_option('libdir') / 'ownperf'

make_platforms = [find_program('make_platforms.py'), host_machine.cpu_family()]
custom_target('platforms', output: 'platforms.stamp', build_by_default: true,
              command: [make_platforms, meson.project_build_root(), '@OUTPUT@'])
meson.add_install_script(make_platforms, preload_dir)
