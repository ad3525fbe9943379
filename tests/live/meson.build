foreach name : ['attachable', 'drops']
  executable(name, name + '.c', include_directories: test_include,
             dependencies: [ownperf_core_dep, threads])
endforeach
if get_option('command')
  live = {'include_directories': test_include, 'dependencies': [ownperf_dep, threads]}
  foreach name : ['harmless', 'profiles', 'race']
    executable(name, name + '.c', kwargs: live)
  endforeach
  executable('example', '../../examples/profile.c', kwargs: live)
  executable('test-fanout', 'fanout.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
