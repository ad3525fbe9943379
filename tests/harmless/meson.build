# Programs that the tests in this folder run.
executable('wary', 'wary.c', 'wary_limits.c', 'wary_seccomp.c', 'wary_signals.c', c_args: bare,
           dependencies: threads, kwargs: measured)
executable('inherited', 'inherited.c', kwargs: measured)
executable('periodic', 'periodic.c', c_args: bare, dependencies: threads, kwargs: measured)
executable('test-filter-check', 'filter_check.c', '../../src/agent/preload/filter_check.c',
           include_directories: test_include)
if get_option('command')
  executable('test-spares', 'spares.c', link_with: [full_internal, core_internal],
             dependencies: full_deps, include_directories: test_include)
endif
