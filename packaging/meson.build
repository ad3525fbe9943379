# What other builds use: static archives, pkg-config and CMake files, and Meson's dependencies.
pkgconfig = import('pkgconfig')

archive = {
  'command': [files('make-archive'), '@OUTPUT@', '@INPUT@', '--', cc.cmd_array()],
  'install': true,
  'install_dir': get_option('libdir'),
}
core_archive = custom_target(output: 'libownperf-core.a', input: [core_internal, stateless],
                             kwargs: archive)
pkgconfig.generate(name: 'ownperf-core', libraries: ['-L${libdir}', '-lownperf-core'],
                   libraries_private: '-pthread',
                   description: 'The part of ownperf that runs on application threads')
core_static_dep = declare_dependency(include_directories: public_include, link_with: core_archive,
                                     dependencies: threads)
meson.override_dependency('ownperf-core', ownperf_core_dep, static: false)
meson.override_dependency('ownperf-core', core_static_dep, static: true)

if get_option('command')
  full_archive = custom_target(output: 'libownperf.a', input: [full_internal, stateless],
                               kwargs: archive)
  # Loading it adds to what the core does, so it stays even if none of its functions is called.
  keep = '-Wl,-u,ownperf_recording_start'
  pkgconfig.generate(name: 'ownperf', requires: 'ownperf-core',
                     libraries: ['-L${libdir}', '-lownperf',
                                 '-Wl,--push-state,--no-as-needed,-lownperf,--pop-state'],
                     libraries_private: [keep, full_deps],
                     description: 'A Linux program measures itself')
  pkgconfig.generate(name: 'ownperf-heap', requires: 'ownperf',
                     libraries: ['-L${libdir}/ownperf', '-Wl,-rpath,${libdir}/ownperf',
                                 '-Wl,--push-state,--no-as-needed,-lownperf-heap,--pop-state'],
                     description: 'Intercepts malloc, so that a program can profile its own heap')
  meson.override_dependency('ownperf', ownperf_dep, static: false)
  full_static_dep = declare_dependency(link_with: full_archive, link_args: keep,
                                       dependencies: [core_static_dep, full_deps])
  meson.override_dependency('ownperf', full_static_dep, static: true)
endif

cmake_dir = get_option('libdir') / 'cmake/ownperf'
up = []
foreach _ : get_option('libdir').split('/')
  up += '..'
endforeach
configure_file(input: 'ownperf-config.cmake.in', output: 'ownperf-config.cmake',
               configuration: {'includedir': '/'.join(up) / get_option('includedir')},
               install_dir: cmake_dir)
configure_file(input: 'ownperf-config-version.cmake.in', output: 'ownperf-config-version.cmake',
               configuration: {'version': meson.project_version()}, install_dir: cmake_dir)
