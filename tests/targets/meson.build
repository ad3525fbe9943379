executable('family', 'family.c', c_args: bare, kwargs: measured)

if get_option('command')
  executable('test-targets', 'units.c', include_directories: test_include,
             link_with: [full_internal, core_internal], dependencies: full_deps)
endif
