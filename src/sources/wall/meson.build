full_sources += files(
  'notes.c', 'paced.c', 'peek.c', 'roster.c', 'sleeper.c', 'switches.c', 'waiting.c', 'watcher.c')
