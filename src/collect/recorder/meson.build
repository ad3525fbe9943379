full_sources += files(
  'child.c', 'definitions.c', 'hub.c', 'metrics.c', 'recorder.c', 'relief.c',
  'rotation.c', 'snapshot_signal.c', 'start.c', 'stop.c', 'taps.c', 'worker.c')
