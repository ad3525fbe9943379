full_sources += files('builtin.c', 'channel_pool.c', 'descendants.c', 'lockstep.c', 'preloaded.c',
                      'records.c', 'rings.c', 'seccomp.c')
full_deps += declare_dependency(
  compile_args: '-DPRELOAD_DIR="@0@"'.format(get_option('prefix') / preload_dir))
