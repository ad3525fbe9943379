# `make fuzz` links the targets with libFuzzer. Any other build gives them a seeded driver.
if not get_option('command')
  subdir_done()
endif
guided = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzzing = static_library('fuzzing', 'fuzz.c', 'machine.c', 'mutate.c',
                         guided ? 'guided.c' : 'seeded.c', include_directories: test_include)
collecting = static_library('collecting', 'collecting.c', include_directories: test_include)

# Each target's other sources, and the functions that it stands in for.
targets = {
  'event_names': [[], []],
  'frame_rules': [[], []],
  'hotspot': [[], []],
  'jitdump': [[], ['calibration_add']],
  'lock_messages': [[], []],
  'machine_code': [[], []],
  'mirror': [[], []],
  'patterns': [[], []],
  'perf_data': [[], []],
  'perf_map': [[], []],
  'python_frames': [[], []],
  'recording': [['recording_seeds.c'], ['pt_file_holds']],
  'shared_reader': [[], ['syscall']],
  'symbols': [[], []],
  'timer_ring': [[], []],
  'trace_ring': [[], ['mkdtemp']],
  'unwind': [[], []],
  'v8_heap': [[], []],
  'writer': [[], ['chdir', 'mkdtemp', 'prctl', 'syscall', 'tgkill']],
}
if have_leader
  targets += {'leader': [[], ['bpf_map_lookup_elem', 'bpf_map_update_elem', 'bpf_obj_get_info_by_fd',
                              'epoll_wait', 'program_new_slots', 'program_run', 'scopes_sum']]}
endif

foreach name, more : targets
  flags = guided ? ['-fsanitize=fuzzer'] : []
  foreach wrapped : ['access', 'clock_gettime', 'fopen64', 'kill', 'lstat64', 'open64', 'opendir',
                     'realpath', 'stat64'] + more[1]
    flags += '-Wl,--wrap=' + wrapped
  endforeach
  executable('fuzz-' + name, name + '.c', more[0], include_directories: test_include,
             link_whole: fuzzing, link_with: [collecting, full_internal, core_internal],
             link_args: flags, dependencies: [full_deps, jansson])
endforeach
