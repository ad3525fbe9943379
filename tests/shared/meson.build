executable('puppet', 'puppet.c', kwargs: as_user)
executable('reader', 'reader.c', kwargs: as_user)
executable('test-register', 'register.c', include_directories: test_include)
if host_machine.cpu_family() == 'x86_64'
  executable('fake-leader', 'fake_leader.c', '../counters/fake_kernel.c', link_with: core_internal,
             kwargs: faked)
endif

if get_option('command')
  executable('test-built-out', 'built_out.c', '../../src/counters/leader/built_out.c',
             include_directories: test_include, link_with: core_internal)
  if have_leader
    executable('embedded', 'embedded.c', include_directories: test_include,
               dependencies: [ownperf_dep, threads])
    executable('test-no-bpf', 'no_bpf.c', include_directories: test_include,
               link_with: [full_internal, core_internal], link_args: '-Wl,--wrap=bpf_map_create')
  endif
  if host_machine.cpu_family() == 'aarch64'
    executable('guest-readers', 'guest_readers.c', include_directories: test_include,
               dependencies: ownperf_dep)
  endif
endif
