executable('test-built-out', 'built_out.c', '../../src/output/pt/built_out.c',
           include_directories: test_include, link_with: core_internal)

if not get_option('command') or not libipt.found() or host_machine.cpu_family() != 'x86_64'
  subdir_done()
endif
zydis = cc.find_library('Zydis', has_headers: 'Zydis/Zydis.h', required: false)
if not zydis.found()
  subdir_done()
endif

executable('step', 'step.c', include_directories: test_include, dependencies: zydis,
           link_args: '-Wl,-z,now', override_options: ['optimization=2', 'b_sanitize=none'])
executable('targets', 'targets.c', include_directories: test_include, dependencies: libipt)

# The library itself, on a system layer that has Intel PT.
stand_in = static_library('stand-in', 'cpu.c', 'driver.c', 'system.c',
                          include_directories: test_include, dependencies: libipt)
wrapped = []
foreach name : ['open', 'perf_event_open', 'perf_map', 'perf_unmap', 'perf_control']
  wrapped += '-Wl,--wrap=sys_' + name
endforeach
with_pt = {'include_directories': test_include, 'link_whole': stand_in,
           'link_with': [full_internal, core_internal]}
executable('replay', 'replay.c', link_args: wrapped + '-Wl,--wrap=calibration_start',
           dependencies: full_deps, kwargs: with_pt)
executable('puppet', 'puppet.c', link_args: wrapped, dependencies: full_deps, kwargs: with_pt)
library_with_pt = shared_library('with-pt', link_whole: [stand_in, full_internal],
                                 link_with: [core, stateless], dependencies: full_deps,
                                 link_args: wrapped)
executable('ownperf-with-pt', objects: command.extract_all_objects(recursive: false),
           link_with: [library_with_pt, core], dependencies: cli_deps)
