full_sources += files(
  'commands.c', 'drain.c', 'engine.c', 'holes.c', 'observer.c', 'records.c', 'running_time.c',
  'self.c', 'short_tasks.c', 'system_time.c', 'threads.c', 'trigger.c')
