stateless_sources += files(
  'channel/channel.c', 'channel/environment.c', 'channel/program.c', 'channel/sample.c',
  'ring/chunks.c', 'ring/ring.c')
full_sources += files('own_thread.c')
subdir('counters')
subdir('runtime')
subdir('trace')

# Sampling by signals leans on glibc's loader and threads.
if has_glibc
  stateless_sources += files('channel/library.c', 'channel/sampled_thread.c')
  core_sources += files('privileges.c')
  subdir('builtin')
endif
if get_option('command')
  subdir('preload')
endif
