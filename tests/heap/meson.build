if get_option('command')
  plain = {'include_directories': test_include, 'c_args': '-fno-builtin',
           'override_options': ['optimization=2', 'debug=true']}
  dl = cc.find_library('dl')
  executable('subject', 'subject.c', dependencies: [ownperf_core_dep, threads, dl], kwargs: plain)
  if add_languages('cpp', native: false, required: not meson.is_cross_build())
    plain_cpp = {'cpp_args': '-fno-optimize-sibling-calls',
                 'override_options': ['optimization=2', 'debug=true', 'b_sanitize=none']}
    executable('operators', 'operators.cpp', kwargs: plain_cpp)
    shared_module('operators', 'operators.cpp', kwargs: plain_cpp)
  endif
  executable('itself', 'itself.c', link_with: heap, dependencies: [ownperf_dep, threads],
             kwargs: plain)
  executable('again', 'again.c', link_with: heap, dependencies: [ownperf_dep, threads],
             kwargs: plain)
  executable('itself-unlinked', 'itself.c', dependencies: [ownperf_dep, threads], kwargs: plain)
endif
