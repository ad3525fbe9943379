full_sources += files(
  'cfi.c', 'chain.c', 'debug_frame.c', 'derive.c', 'facts.c', 'infer.c',
  'instructions.c', 'plain_rules.c', 'starts.c', 'symbolic.c', 'unwind.c')
full_deps += [dependency('libdw'), dependency('libelf')]

zydis = dependency('', required: false)
if host_machine.cpu_family() == 'x86_64'
  zydis = cc.find_library('Zydis', has_headers: 'Zydis/Zydis.h', required: get_option('zydis'))
  full_sources += files(zydis.found() ? 'decode_x86_64.c' : 'decode_built_out.c')
else
  full_sources += files('decode_arm64.c')
endif
full_deps += zydis
