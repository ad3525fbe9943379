traced = {'include_directories': test_include, 'dependencies': [ownperf_core_dep, threads]}
chunk_sources = files('chunks.c', '../../src/agent/ring/chunks.c')
executable('test-chunks', chunk_sources, include_directories: test_include, dependencies: threads)
executable('fields-c', 'fields.c', kwargs: traced)
shared_module('plugin-c', 'plugin.c', kwargs: traced)
executable('flows-c', 'flows.c', kwargs: traced)
executable('flows-untraced', 'flows.c', c_args: '-DOWNPERF_NO_TRACE', kwargs: traced)
executable('wakes', 'wakes.c', kwargs: traced)
if add_languages('cpp', native: false, required: not meson.is_cross_build())
  executable('fields-cpp', 'fields.cpp', kwargs: traced)
  executable('flows-cpp', 'flows.cpp', kwargs: traced)
  shared_module('plugin-cpp', 'plugin.cpp', kwargs: traced)
endif

emitting = {'include_directories': test_include, 'build_rpath': '$ORIGIN'}
executable('emit', 'emit.c', dependencies: [ownperf_core_dep, threads], kwargs: emitting)
if host_machine.cpu_family() == 'aarch64'
  executable('guest', 'guest.c', kwargs: traced)
endif
if get_option('command')
  foreach name : ['library', 'totals']
    executable(name, name + '.c', include_directories: test_include,
               dependencies: [ownperf_dep, threads])
  endforeach
  executable('emit-linked', 'emit.c', dependencies: [ownperf_dep, threads],
             c_args: '-DLINKS_RECORDER', kwargs: emitting)
  executable('test-arithmetic', 'arithmetic.c', include_directories: test_include,
             link_with: [full_internal, core_internal])
endif
executable('pipeline', '../../examples/pipeline.c', kwargs: traced)
executable('example', '../../examples/trace.c', kwargs: traced)
