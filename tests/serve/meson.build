if not get_option('command')
  subdir_done()
endif

executable('service', 'service.c', include_directories: test_include,
           dependencies: [ownperf_core_dep, threads])
executable('service-self', 'service.c', include_directories: test_include, c_args: '-DSELF',
           dependencies: [ownperf_dep, threads])
executable('in-pieces', 'in_pieces.c', include_directories: test_include, dependencies: ownperf_dep)

internal = {'include_directories': test_include, 'link_with': [full_internal, core_internal],
            'dependencies': full_deps}
executable('test-escape', 'escape.c', kwargs: internal)
executable('test-cgroup', 'cgroup.c', link_args: '-Wl,--wrap=sys_open', kwargs: internal)
executable('listen-built-out', 'built_out.c', '../../src/cli/arguments.c',
           '../../src/cli/http_built_out.c', '../../src/cli/listen.c', cli_flags_header,
           include_directories: test_include)
