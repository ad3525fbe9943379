project('ownperf', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'cpp_std=gnu++17', 'buildtype=debugoptimized',
                    'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DOWNPERF_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wformat-security',
  '-Wno-missing-field-initializers', # leaving the rest zero is how structs are filled here
  language: 'c')

has_glibc = cc.get_define('__GLIBC__', prefix: '#include <features.h>') != ''
if not has_glibc
  assert(not get_option('command'), 'Only the core builds without glibc: add -Dcommand=false')
  cc.has_header('sys/queue.h', required: true)
  add_project_arguments('-include', meson.current_source_dir() / 'src/os/musl.h',
                        language: 'c')
endif

public_include = include_directories('include')
private_include = include_directories('include', 'src')
threads = dependency('threads')
install_subdir('include/ownperf', install_dir: get_option('includedir'))

# Each folder under src/ adds to these lists. The libraries and the command are declared here,
# so that they land side by side at the top of the build directory.
stateless_sources = [] # hold no state, so every library carries a hidden copy
core_sources = []
full_sources = []
full_deps = [threads]
cli_sources = []
cli_deps = []

subdir('src')

hidden = {'include_directories': private_include, 'gnu_symbol_visibility': 'hidden'}
version_script = meson.current_source_dir() / 'src/ownperf.map'
exported = {
  'version': meson.project_version(),
  'link_args': ['-Wl,--version-script=' + version_script, '-Wl,--exclude-libs,libiberty.a',
                '-Wl,-z,nodelete', '-Wl,-z,now'], # so that no handler enters the loader
  'link_depends': version_script,
  'install': true,
}

# The *_internal archives are what unit tests and benchmarks link against.
stateless = static_library('stateless', stateless_sources, kwargs: hidden)
core_internal = static_library('core-internal', core_sources, link_with: stateless,
                               dependencies: threads, kwargs: hidden)
core = shared_library('ownperf-core', link_whole: core_internal, dependencies: threads,
                      kwargs: exported)
ownperf_core_dep = declare_dependency(include_directories: public_include, link_with: core)

if get_option('command')
  full_internal = static_library('full-internal', full_sources, dependencies: full_deps,
                                 kwargs: hidden)
  full = shared_library('ownperf', link_whole: full_internal, link_with: [core, stateless],
                        dependencies: full_deps, install_rpath: '$ORIGIN', kwargs: exported)
  ownperf_dep = declare_dependency(include_directories: public_include, link_with: [full, core])

  # Bound at load, so that a signal handler never enters the loader. Optimised in every build,
  # so that its thread starter leaves no frame. In two segments rather than four, since every
  # process has to map them.
  plain_stateless = stateless
  if get_option('b_sanitize') != 'none' # whose runtime the programs that load it do not have
    plain_stateless = static_library('plain-stateless', stateless_sources, kwargs: hidden,
                                     override_options: 'b_sanitize=none')
  endif
  shared_module('ownperf-preload', preload_sources, link_with: plain_stateless,
                dependencies: [threads, cc.find_library('dl')],
                link_args: ['-Wl,-z,now', '-Wl,-z,noseparate-code'],
                override_options: ['optimization=2', 'b_sanitize=none', 'b_lundef=true'],
                install: true, install_dir: preload_dir, kwargs: hidden)

  shared_module('ownperf-locks', locks_sources,
                dependencies: [threads, cc.find_library('dl')],
                link_args: ['-Wl,-z,now', '-Wl,-z,noseparate-code'],
                override_options: ['optimization=2', 'b_sanitize=none', 'b_lundef=true'],
                install: true, install_dir: preload_dir, kwargs: hidden)
  # Its interposers must make tail calls, and the compiler must assume nothing of malloc().
  heap = shared_library('ownperf-heap', heap_sources, dependencies: cc.find_library('dl'),
                        c_args: '-fno-builtin', link_args: ['-Wl,-z,now', '-Wl,-z,nodelete'],
                        override_options: ['optimization=2', 'b_sanitize=none', 'b_lundef=true'],
                        install: true, install_dir: preload_dir, kwargs: hidden)

  executable('ownperf-writer', writer_sources, dependencies: ownperf_dep, install: true,
             install_dir: preload_dir, install_rpath: '$ORIGIN/..:$ORIGIN',
             include_directories: private_include)

  command = executable('ownperf', cli_sources, dependencies: [ownperf_dep, cli_deps], install: true,
                       include_directories: cli_include,
                       install_rpath: '$ORIGIN/..' / get_option('libdir'))
endif

subdir('packaging')
install_man('man/ownperf.3')
if get_option('tests')
  subdir('tests')
elif get_option('bench') # which makes its traces with the tests' stand-in
  test_include = [private_include, include_directories('tests')]
  subdir('tests/pt')
endif
if get_option('bench')
  subdir('bench')
endif
