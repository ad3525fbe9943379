executable('simulate', '../../tests/gate/simulate.c',
           include_directories: [bench_include, include_directories('../../tests')],
           link_with: [full_internal, core_internal], dependencies: full_deps)
