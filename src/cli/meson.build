cli_sources += files(
  'annotate.c', 'arguments.c', 'compare.c', 'compare_runner.c', 'comparing.c',
  'decode.c', 'diff.c', 'doctor.c', 'export.c', 'import.c', 'init.c', 'list.c', 'listen.c',
  'main.c', 'peer.c',
  'reading.c', 'record.c', 'record_syscalls.c', 'repair.c', 'report.c', 'serve.c',
  'share.c', 'stat.c', 'stat_report.c', 'stat_shared.c', 'supervise.c', 'target.c')
cli_sources += files('self_test.c', 'self_test_cases.c')
jansson = dependency('jansson')
cli_deps += [jansson, threads, cc.find_library('m')]

# libmicrohttpd is loaded when a server starts, so the build needs only its header.
microhttpd = dependency('libmicrohttpd', version: '>= 0.9.74', required: get_option('microhttpd'))
cli_sources += files(microhttpd.found() ? 'http.c' : 'http_built_out.c')
cli_deps += [microhttpd.partial_dependency(compile_args: true), cc.find_library('dl')]

subdir('reference')
subdir('top')
cli_include = include_directories('.')
