full_sources += files(
  'asm_labels.c', 'cache.c', 'debug_file.c', 'demangle.c', 'die.c', 'disassembler.c', 'elf_file.c',
  'go_table.c', 'kernel.c', 'kernel_query.c', 'lines.c', 'loaded_image.c', 'nesting.c', 'plt.c',
  'sections.c', 'source_file.c', 'split.c', 'supplement.c', 'symtab.c', 'units.c')

debuginfod = cc.has_header('elfutils/debuginfod.h', required: get_option('debuginfod'))
demangle_h = cc.has_header('libiberty/demangle.h') ? 'libiberty/demangle.h' : 'demangle.h'
full_deps += [
  dependency('liblzma'),
  dependency('libzstd'),
  cc.find_library('deflate', has_headers: 'libdeflate.h'),
  cc.find_library('iberty', has_headers: demangle_h),
  cc.find_library('dl'),
  declare_dependency(compile_args: ['-DHAVE_DEBUGINFOD=@0@'.format(debuginfod.to_int()),
                                    '-DLIBIBERTY_DEMANGLE_H="@0@"'.format(demangle_h)]),
]

# Capstone is loaded when arm64 code is first shown, so the build needs only its header.
capstone = dependency('capstone', version: '>= 4', required: get_option('capstone'))
full_deps += [
  capstone.partial_dependency(compile_args: true),
  declare_dependency(compile_args: ['-DHAVE_CAPSTONE=@0@'.format(capstone.found().to_int()),
                                    '-DHAVE_ZYDIS=@0@'.format(zydis.found().to_int())]),
]
