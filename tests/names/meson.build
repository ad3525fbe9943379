# Programs that the tests in this folder run.
executable('no-file', 'no_file.c', dependencies: cc.find_library('dl'),
           override_options: 'b_sanitize=none')

if get_option('command')
  executable('test-kernel-symbols', 'kernel_symbols.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
  executable('single-units', 'single_units.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
