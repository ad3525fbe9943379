full_sources += files(
  'build.c', 'call_tree.c', 'diff.c', 'diff_functions.c', 'diff_runs.c', 'diff_spans.c',
  'diff_statistics.c', 'diff_totals.c', 'diff_tree.c', 'durations.c', 'labels.c',
  'load.c', 'namesakes.c', 'naming.c', 'paths.c', 'select.c', 'shares.c', 'short_name.c', 'slow.c',
  'slow_breakdown.c', 'slow_causes.c', 'span_filter.c', 'span_pairs.c', 'symbol_folder.c',
  'syscalls.c', 'syscalls_add_up.c', 'threads.c', 'throttling.c', 'timeline.c', 'traces.c', 'waits.c')

full_deps += cc.find_library('m')

subdir('pt')
