full_sources += files('blocks.c', 'own_host.c', 'own_process.c', 'source.c')
