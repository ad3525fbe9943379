# What can go through the public API does, against the shared library.
as_user = {'include_directories': test_include, 'dependencies': [ownperf_core_dep, threads]}
foreach name : ['hardware', 'lifetimes', 'names', 'regions', 'signals']
  executable('test-' + name, name + '.c', kwargs: as_user)
endforeach
executable('agree', 'agree.c', kwargs: as_user)
foreach name : ['busy', 'unwaited']
  executable(name, name + '.c', include_directories: test_include, dependencies: threads,
             override_options: 'b_sanitize=none')
endforeach
executable('test-estimate', 'estimate.c', include_directories: test_include)

faked = {'include_directories': test_include, 'dependencies': threads,
         'link_args': ['-Wl,--wrap=sys_open', '-Wl,--wrap=sys_perf_event_open']}
executable('fake-pmu', 'fake_pmu.c', 'fake_kernel.c', link_with: core_internal, kwargs: faked)
if get_option('command')
  executable('test-closed', 'closed.c', include_directories: test_include,
             dependencies: [ownperf_dep, threads])
  executable('encode', 'encode.c', 'fake_kernel.c', link_with: [full_internal, core_internal],
             kwargs: faked)
endif

if host_machine.cpu_family() == 'aarch64'
  foreach name : ['exact', 'isolated', 'sharing']
    executable('guest-' + name, 'guest_' + name + '.c', kwargs: as_user)
  endforeach
endif
