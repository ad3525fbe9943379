heap_sources = files('malloc.c', 'mappings.c', 'operators.c', 'sampling.c', 'blocks.c')
