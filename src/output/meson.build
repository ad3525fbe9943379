full_sources += files(
  'annotate.c',
  'chain_text.c',
  'cpuprofile.c',
  'diff_report.c',
  'diff_summary.c',
  'diff_tables.c',
  'folded.c',
  'html.c',
  'html_diff.c',
  'html_items.c',
  'html_page.c',
  'html_spans.c',
  'inspect.c',
  'json_writer.c',
  'pprof.c',
  'report.c',
  'report_brief.c',
  'report_functions.c',
  'report_heap.c',
  'report_labels.c',
  'report_locks.c',
  'report_names.c',
  'report_overview.c',
  'report_pt.c',
  'report_slow.c',
  'report_syscalls.c',
  'report_tasks.c',
  'report_traces.c',
  'report_waits.c',
  'save.c',
  'speedscope.c',
  'summary.c',
  'svg.c',
  'syscall_text.c',
  'table.c',
  'text_buffer.c',
  'thread_samples.c',
  'trace_json.c',
)

pprof_code = custom_target('pprof', input: 'pprof.proto', output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [find_program('protoc-c', 'protoc'), '--c_out=@OUTDIR@',
            '--proto_path=@CURRENT_SOURCE_DIR@', '@INPUT@'])

viewer = meson.project_source_root() / 'viewer'
viewer_code = custom_target('viewer', input: viewer / 'page.html', output: 'viewer.c',
  capture: true, depfile: 'viewer.c.d',
  command: [find_program('python3'), files(viewer / 'bundle.py'), '@INPUT@', '@DEPFILE@'])

full_sources += [pprof_code, viewer_code]
full_deps += dependency('libprotobuf-c')

subdir('metrics')
subdir('pt')
