stateless_sources += files('cpus.c', 'machine.c', 'procfs.c', 'sys.c', 'variables.c')
full_sources += files(
  'calibration.c', 'cgroup.c', 'perf_access.c', 'perf_ring.c', 'cpu_scope.c', 'machine_clock.c', 'process_tree.c', 'selection.c',
  'probe.c', 'process.c')
