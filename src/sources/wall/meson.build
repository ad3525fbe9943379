full_sources += files(
  'monitor.c', 'sleeper.c', 'source.c', 'switch_reader.c', 'wait_ring.c', 'waits.c')
