install_man('ownperf.3')
if get_option('command')
  install_man('ownperf.1')
  foreach subcommand : ['annotate',
                        'compare', 'decode', 'diff', 'doctor', 'export', 'import', 'list',
                        'record', 'repair',
                        'report', 'serve', 'share', 'stat', 'top']
    install_man('ownperf-@0@.1'.format(subcommand))
  endforeach
endif
