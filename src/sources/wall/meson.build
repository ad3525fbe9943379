full_sources += files(
  'monitor.c', 'python_sleeper.c', 'sleeper.c', 'source.c', 'switch_reader.c', 'wait_ring.c',
  'waits.c')
