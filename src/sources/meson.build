full_sources += files('attachment.c', 'perf_events.c', 'source_set.c', 'stack_holes.c', 'target.c')

subdir('perf')
subdir('pt')
subdir('scheduler')
subdir('syscalls')
subdir('timer')
subdir('trace')
subdir('wall')
