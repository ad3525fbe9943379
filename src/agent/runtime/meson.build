core_sources += files('code.c', 'journal.c', 'labels.c', 'file.c', 'requests.c')
stateless_sources += files('ranges.c')
