# Programs that the tests in this folder run.
executable('no-file', 'no_file.c', dependencies: cc.find_library('dl'),
           override_options: 'b_sanitize=none')
