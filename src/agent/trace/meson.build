core_sources += files('counted.c', 'join.c', 'rings.c', 'sites.c', 'sparse_files.c', 'write.c')
