stateless_sources += files('event.c', 'event_fd.c', 'event_list.c', 'generic.c', 'nearest.c',
                           'plan.c', 'pmu.c', 'probe.c', 'shared_events.c', 'shared_link.c',
                           'terms.c')
core_sources += files('exported_reads.c', 'handle.c', 'on_cpu.c', 'own_open.c', 'own_thread.c',
                      'regions.c', 'regions_table.c', 'shared_open.c', 'shared_thread.c')
