stateless_sources += files('cpus.c', 'read.c', 'sys.c', 'variables.c')
full_sources += files(
  'calibration.c', 'cgroup.c', 'own_cgroup.c', 'perf_access.c', 'perf_buffer.c', 'perf_ring.c',
  'probe.c', 'procfs.c')
