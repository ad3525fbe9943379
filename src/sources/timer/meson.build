full_sources += files('attachment.c', 'engine.c', 'filters.c', 'lockstep.c', 'records.c',
                      'resident.c', 'spares.c')
full_deps += declare_dependency(
  compile_args: '-DPRELOAD_DIR="@0@"'.format(get_option('prefix') / preload_dir))
