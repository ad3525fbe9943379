full_sources += files(
  'cgroup_labels.c', 'chosen_threads.c', 'commands.c', 'group.c',
  'pass.c', 'records.c', 'short_tasks.c', 'source.c', 'trigger.c')

if have_leader
  python_object = custom_target('python', input: 'python.bpf.c', output: 'python.bpf',
                                depfile: 'python.d', command: compile_bpf)
  full_sources += custom_target('python-code', input: python_object, output: 'python_object.c',
                                capture: true, command: embed_bpf)
  full_sources += files('python.c')
else
  full_sources += files('python_built_out.c')
endif
