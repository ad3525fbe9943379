full_sources += files(
  'events.c', 'field_list.c', 'shapes.c', 'tracing.c')
