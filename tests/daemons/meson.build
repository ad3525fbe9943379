# Programs that the tests in this folder run.
if get_option('command')
  executable('steps', 'steps.c', include_directories: test_include,
             dependencies: [ownperf_dep, threads])
endif
