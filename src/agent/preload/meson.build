# Every process writes to the small variables of these files. The four with large ones come last,
# so that all the small ones share a page.
preload_sources = files('descriptors.c', 'exec.c', 'extensions.c', 'filter_check.c', 'interpose.c',
                        'own_event.c', 'seccomp.c', 'signal_stack.c', 'signals.c', 'system_calls.c',
                        'threads.c', 'process.c', 'libraries.c', 'library_copies.c',
                        'python.c')
preload_dir = get_option('libdir') / 'ownperf'

make_platforms = [find_program('make_platforms.py'), host_machine.cpu_family()]
custom_target('platforms', output: 'platforms.stamp', build_by_default: true,
              command: [make_platforms, meson.project_build_root(), '@OUTPUT@'])
meson.add_install_script(make_platforms, preload_dir)

subdir('heap')
