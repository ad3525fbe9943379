if get_option('command')
  executable('replay', 'replay.c', include_directories: bench_include,
             link_with: [full_internal, core_internal], dependencies: [full_deps, threads])
endif
