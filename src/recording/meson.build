full_sources += files(
  'access.c', 'folder.c', 'format.c', 'format1.c', 'layouts.c', 'log.c', 'metadata.c',
  'pieces.c', 'pt_files.c', 'reader.c', 'repair.c', 'splice.c', 'stream.c', 'trace_writer.c', 'writer.c')
