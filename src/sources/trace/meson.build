full_sources += files(
  'events.c', 'field_list.c', 'invitation.c', 'rings.c', 'shapes.c', 'snapshot_signal.c', 'source.c')
