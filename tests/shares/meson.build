# Programs that the tests in this folder run. The first two are not instrumented by sanitizers.
plain = {'override_options': ['optimization=2', 'debug=true', 'b_sanitize=none'],
         'dependencies': threads}
executable('loads', 'loads.c', kwargs: plain)
executable('loads-static', 'loads.c', link_args: '-static', kwargs: plain)
executable('loads-linked', 'loads.c', c_args: '-DWITH_OWNPERF', override_options: ['optimization=2'],
           dependencies: [ownperf_dep, threads])
