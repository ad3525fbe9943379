full_sources += files(
  'arrivals.c', 'code_files.c', 'generated.c', 'interpreted.c', 'jitdump.c', 'mirror_reader.c',
  'requests.c', 'runtimes.c', 'told.c')
