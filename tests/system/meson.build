if get_option('command')
  linked = {'include_directories': test_include, 'link_with': [full_internal, core_internal],
            'dependencies': full_deps}
  executable('test-procfs', 'procfs.c', link_args: '-Wl,--wrap=sys_open', kwargs: linked)
  executable('test-output', 'output.c', kwargs: linked)
endif
