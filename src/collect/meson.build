full_sources += files(
  'callers.c', 'channel_folder.c', 'code_map.c', 'code_reader.c', 'collector.c', 'coverage.c',
  'cpu_ledger.c', 'frames.c', 'generated_code.c', 'live_system.c', 'module.c', 'module_memory.c',
  'modules.c', 'outer_frames.c', 'provider.c', 'sampler.c', 'scripts.c', 'stacks.c', 'tasks.c')

subdir('providers')
