full_sources += files('list.c', 'shared_totals.c', 'stat.c', 'tree_usage.c', 'vendor.c')

# libpfm4 is loaded when a name calls for it, so the build needs only its header.
if cc.has_header('perfmon/pfmlib_perf_event.h', required: get_option('libpfm'))
  full_deps += [declare_dependency(compile_args: '-DHAVE_LIBPFM'), cc.find_library('dl')]
endif

subdir('leader')
