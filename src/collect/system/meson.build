full_sources += files('cgroup.c', 'own_cgroup.c', 'pressure.c', 'procfs.c', 'throttling.c')
