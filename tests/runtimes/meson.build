told = {'override_options': ['optimization=2', 'debug=true'],
        'include_directories': test_include, 'c_args': '-fomit-frame-pointer'}
executable('example-jit', '../../examples/jit.c', dependencies: ownperf_core_dep, kwargs: told)
executable('test-ranges', 'ranges.c', include_directories: test_include, link_with: stateless)
lua = dependency('lua5.4', 'lua-5.4', required: false)
if lua.found()
  executable('example-lua', '../../examples/lua.c', kwargs: told,
             dependencies: [ownperf_core_dep, lua.as_system()])
endif

if get_option('command')
  foreach name : ['jit', 'interpreter', 'labels']
    executable(name, name + '.c', dependencies: [ownperf_dep, threads], kwargs: told)
  endforeach
  foreach name : ['mirror', 'toy_provider', 'upsets']
    executable('test-' + name, name + '.c', include_directories: test_include,
               link_with: [full_internal, core_internal], dependencies: full_deps)
  endforeach
  executable('test-node_heap', '../languages/node_heap.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
