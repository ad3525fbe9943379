stateless_sources += files(
  'channel/channel.c', 'channel/environment.c', 'channel/program.c', 'channel/sample.c',
  'python/layouts.c', 'ring/chunks.c', 'ring/ring.c')
core_sources += files('heap_pools.c')
full_sources += files('own_thread.c')
subdir('counters')
subdir('runtime')
subdir('trace')

# Sampling by signals leans on glibc's loader and threads.
if has_glibc
  stateless_sources += files('sampler/library_table.c', 'sampler/sampler.c',
                             'sampler/thread_table.c')
  core_sources += files('privileges.c', 'set_id_signal.c')
  subdir('builtin')
endif
if get_option('command')
  subdir('preload')
  subdir('preload/locks')
endif
