stateless_sources += files('fail.c', 'options.c', 'patterns.c')
core_sources += files('error.c')
if not get_option('command')
  subdir_done()
endif

full_sources += files(
  'intern.c', 'map.c', 'memory_stream.c', 'output_file.c', 'text.c', 'vec.c')
full_deps += [dependency('zlib'), cc.find_library('unistring', has_headers: 'unistr.h')]
