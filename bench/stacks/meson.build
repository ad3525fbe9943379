executable('judge', '../../tests/stacks/judge.c',
           include_directories: [private_include, include_directories('../../tests')],
           link_with: [full_internal, core_internal], dependencies: full_deps,
           link_args: '-Wl,--wrap=collector_sample,--wrap=module_describe')
