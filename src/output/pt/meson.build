if libipt.found()
  full_sources += files('decode.c', 'print.c')
else
  full_sources += files('built_out.c')
endif
