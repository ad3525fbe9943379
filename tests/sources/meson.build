if get_option('command')
  # The command, with one more source.
  library_with_toy = shared_library('with-toy', 'toy.c', include_directories: test_include,
                                    link_whole: full_internal, link_with: [core, stateless],
                                    dependencies: full_deps, link_args: '-Wl,--wrap=source_list')
  executable('ownperf-with-toy', objects: command.extract_all_objects(recursive: false),
             link_with: [library_with_toy, core], dependencies: cli_deps)

  executable('test-source-set', 'source_set.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
  executable('test-lockstep', 'lockstep.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
