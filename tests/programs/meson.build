# Programs that the tests run and measure.
executable('deny', 'deny.c', override_options: 'b_sanitize=none')

# As users' programs are: optimised, and without frame pointers.
measured = {'override_options': ['optimization=2', 'debug=true', 'b_sanitize=none'],
            'include_directories': test_include}
bare = ['-fomit-frame-pointer']

executable('split', 'split.c', c_args: bare, kwargs: measured)
executable('threads', 'threads.c', c_args: bare, dependencies: threads, kwargs: measured)
executable('stress', 'stress.c', c_args: bare, build_rpath: '$ORIGIN',
           dependencies: [threads, cc.find_library('dl')], kwargs: measured)
executable('frames', 'frames.c', dependencies: threads, kwargs: measured,
           c_args: ['-fno-builtin'] + bare)

foreach name : ['red', 'blue']
  shared_module(name, 'plugin.c', c_args: ['-DNAME=' + name], kwargs: measured)
  shared_module(name + '-bare', 'plugin.c', c_args: ['-DNAME=' + name],
                link_args: '-nostartfiles', kwargs: measured)
endforeach

if add_languages('cpp', native: false, required: not meson.is_cross_build())
  executable('exceptions', 'exceptions.cpp', cpp_args: bare, dependencies: threads, kwargs: measured)
endif
