# Programs that the tests in this folder run.
executable('work', 'work.c', kwargs: measured)

if get_option('command')
  foreach name, source : {'simulate': 'simulate.c', 'test-statistics': 'statistics.c'}
    executable(name, source, include_directories: test_include,
               link_with: [full_internal, core_internal], dependencies: full_deps)
  endforeach
endif
