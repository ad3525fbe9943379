if get_option('command')
  executable('test-java_staleness', 'java_staleness.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
