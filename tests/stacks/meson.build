if get_option('command')
  inside = {'include_directories': test_include, 'link_with': [full_internal, core_internal],
            'dependencies': full_deps}
  executable('test-derived-rules', 'derived_rules.c', kwargs: inside)
  executable('test-own-handler', 'own_handler.c', kwargs: inside)
  executable('test-moved-on', 'moved_on.c', kwargs: inside)
  executable('judge', 'judge.c', kwargs: inside,
             link_args: '-Wl,--wrap=collector_sample,--wrap=module_describe')
endif

# The arm64 guest has no compilers.
if meson.is_cross_build() and host_machine.cpu_family() == 'aarch64'
  executable('bare-shapes', 'shapes.c', dependencies: threads,
             override_options: ['optimization=2', 'debug=false', 'b_sanitize=none'],
             c_args: ['-fomit-frame-pointer', '-fno-asynchronous-unwind-tables',
                      '-fno-unwind-tables'])
  go = find_program('go', native: true, required: false)
  if go.found()
    custom_target('switches', input: 'switches.go', output: 'switches', build_by_default: true,
                  command: ['env', 'GOARCH=arm64', 'CGO_ENABLED=1', 'CC=aarch64-linux-gnu-gcc',
                            go, 'build', '-o', '@OUTPUT@', '@INPUT@'])
  endif
endif
