libbpf = dependency('libbpf', version: '>= 1.0', required: get_option('libbpf'))
bpf_clang = find_program('clang', native: true, required: get_option('libbpf'))
have_leader = libbpf.found() and bpf_clang.found()
if not have_leader
  full_sources += files('built_out.c')
  subdir_done()
endif

# The perf engine has a BPF program too.
compile_bpf = [bpf_clang, '-target', 'bpfel', '-O2', '-g', '-Wall', '-fno-stack-protector',
               '-ffreestanding', get_option('werror') ? ['-Werror'] : [],
               '-fdebug-prefix-map=' + meson.project_source_root() + '=.',
               '-I', meson.project_source_root() / 'src',
               '-idirafter', libbpf.get_variable(pkgconfig: 'includedir'),
               '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
embed_bpf = [find_program('python3'), files('embed.py'), '@INPUT@']

credit_object = custom_target('credit', input: 'credit.bpf.c', output: 'credit.bpf',
                              depfile: 'credit.d', command: compile_bpf)
credit_code = custom_target('credit-code', input: credit_object, output: 'credit_object.c',
                            capture: true, command: embed_bpf)

full_sources += [credit_code]
full_sources += files('clients.c', 'counters.c', 'identity.c', 'leader.c', 'listener.c',
                      'program.c', 'scopes.c', 'slots.c')
full_deps += libbpf

configure_file(input: 'ownperf-share.service.in', output: 'ownperf-share.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir')},
               install_dir: 'lib/systemd/system')
install_data('ownperf.sysusers', rename: 'ownperf.conf', install_dir: 'lib/sysusers.d')
