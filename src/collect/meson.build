full_sources += files(
  'callers.c', 'code_map.c', 'code_reader.c', 'collector.c', 'coverage.c', 'cpu_ledger.c',
  'doctor.c', 'frames.c', 'host.c', 'idle_engine.c', 'module.c', 'module_memory.c', 'modules.c',
  'outer_frames.c', 'own_thread.c', 'stacks.c', 'tasks.c')

subdir('perf')
subdir('recorder')
subdir('runtime')
subdir('syscalls')
subdir('system')
subdir('timer')
subdir('trace')
subdir('wall')
