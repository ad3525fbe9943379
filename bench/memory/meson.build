executable('distinct-stacks', 'distinct_stacks.c', dependencies: ownperf_dep,
           include_directories: bench_include)
