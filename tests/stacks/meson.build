if get_option('command')
  inside = {'include_directories': test_include, 'link_with': [full_internal, core_internal],
            'dependencies': full_deps}
  executable('test-derived-rules', 'derived_rules.c', kwargs: inside)
  executable('test-own-handler', 'own_handler.c', kwargs: inside)
  executable('judge', 'judge.c', kwargs: inside,
             link_args: '-Wl,--wrap=collector_sample,--wrap=module_describe,--wrap=reread_finish')
endif
