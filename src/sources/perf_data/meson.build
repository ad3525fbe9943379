full_sources += files('file.c', 'import.c', 'order.c', 'past_system.c', 'record.c', 'survey.c')
