full_sources += files('report.c')
if libipt.found()
  full_sources += files('crew.c', 'decode.c', 'print.c', 'text.c')
else
  full_sources += files('built_out.c')
endif
