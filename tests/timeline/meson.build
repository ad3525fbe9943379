executable('service', '../../examples/service.c', dependencies: [ownperf_core_dep, threads],
           build_rpath: '$ORIGIN/../..', include_directories: test_include,
           override_options: ['optimization=2', 'debug=true'])
if get_option('command')
  executable('list-samples', 'list_samples.c', dependencies: ownperf_dep,
             build_rpath: '$ORIGIN/../..', include_directories: test_include)
  executable('compose', 'compose.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
