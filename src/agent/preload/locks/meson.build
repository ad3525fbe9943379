locks_sources = files('interposers.c', 'origins.c', 'waits.c')
