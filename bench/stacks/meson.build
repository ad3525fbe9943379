executable('judge', cli_sources, '../../tests/stacks/judge.c', include_directories: private_include,
           link_with: [full_internal, core_internal], dependencies: [full_deps, cli_deps],
           link_args: '-Wl,--wrap=collector_sample,--wrap=module_describe')
