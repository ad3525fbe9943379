full_sources += files(
  'chosen_threads.c', 'commands.c', 'pass.c', 'records.c', 'short_tasks.c', 'source.c', 'trigger.c')
