datadir = get_option('datadir')
cli_reference = custom_target('reference',
  output: ['flags.h', 'flags.c', 'man1', 'ownperf', '_ownperf', 'ownperf.fish'],
  install_dir: [false, false, get_option('mandir'), datadir / 'bash-completion/completions',
                datadir / 'zsh/site-functions', datadir / 'fish/vendor_completions.d'],
  install: true,
  command: [find_program('python3'), '-B', files('generate.py'), '@OUTDIR@'],
  depend_files: files('commands.py', 'commands.txt', 'completion.bash', 'completion.zsh',
                      'completion.fish'))
cli_flags_header = cli_reference[0]
cli_sources += [cli_flags_header, cli_reference[1]]
