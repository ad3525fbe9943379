full_sources += files(
  'cgroup_labels.c', 'chosen_threads.c', 'commands.c', 'group.c',
  'pass.c', 'records.c', 'short_tasks.c', 'source.c', 'trigger.c')
