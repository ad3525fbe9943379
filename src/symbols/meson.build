full_sources += files('cache.c', 'debug_file.c', 'demangle.c', 'die.c', 'elf_file.c',
                      'go_table.c', 'kernel.c', 'lines.c', 'nesting.c', 'plt.c', 'symtab.c')
full_sources += files('labels.c', 'loaded_image.c', 'sections.c', 'split.c', 'supplement.c')
full_sources += files('../collect/module_memory.c', '../export/report_names.c',
                      '../profile/namesakes.c')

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
