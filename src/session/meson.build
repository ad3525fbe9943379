full_sources += files(
  'assistants.c', 'command.c', 'definitions.c', 'doctor.c', 'fanout.c', 'metrics.c', 'recorder.c',
  'rotation.c', 'source_choice.c', 'source_list.c', 'start.c', 'stop.c', 'subscriptions.c',
  'trace_environment.c', 'worker.c', 'writer_launch.c', 'writer_link.c', 'writer_process.c',
  'writer_totals.c')
full_sources += files('go_profiles.c')
full_sources += files('import.c')
writer_sources = files('writer_main.c')

subdir('live')
