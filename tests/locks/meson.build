if get_option('command')
  # A sanitizer has interposers of its own for locks, and keeps ours out.
  plain = {'include_directories': test_include, 'dependencies': threads}
  executable('contend', 'contend.c', kwargs: plain,
             override_options: ['optimization=2', 'debug=true', 'b_sanitize=none'])
  executable('guards', 'guards.cpp', kwargs: plain,
             override_options: ['optimization=2', 'debug=true', 'b_sanitize=none'])
  executable('test-blame', 'blame.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
