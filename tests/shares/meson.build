# Programs that the tests in this folder run. The first two are not instrumented by sanitizers.
plain = {'override_options': ['optimization=2', 'debug=true', 'b_sanitize=none'],
         'dependencies': threads}
executable('loads', 'loads.c', kwargs: plain)
executable('loads-static', 'loads.c', link_args: '-static', kwargs: plain)
executable('loads-linked', 'loads.c', c_args: '-DWITH_OWNPERF', override_options: ['optimization=2'],
           dependencies: [ownperf_dep, threads])

if get_option('command')
  executable('test-own-cgroup', 'own_cgroup.c', link_args: '-Wl,--wrap=sys_open',
             include_directories: test_include, link_with: [full_internal, core_internal],
             dependencies: full_deps)
  foreach name : ['remainder', 'system_weight']
    executable('test-' + name.replace('_', '-'), name + '.c', include_directories: test_include,
               link_with: [full_internal, core_internal], dependencies: full_deps)
  endforeach
endif
