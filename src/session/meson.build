full_sources += files(
  'child.c', 'definitions.c', 'doctor.c', 'engines.c', 'hub.c', 'metrics.c', 'recorder.c',
  'relief.c', 'rotation.c', 'snapshot_signal.c', 'start.c', 'stop.c', 'taps.c',
  'trace_environment.c', 'worker.c', 'writer_launch.c', 'writer_link.c', 'writer_process.c',
  'writer_totals.c')
writer_sources = files('writer_main.c')

subdir('live')
