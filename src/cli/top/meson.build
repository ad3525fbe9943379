# ncurses is loaded when the screen is opened, so the build needs only its header.
ncurses = dependency('ncursesw', version: '>= 6', required: get_option('ncurses'))
cli_sources += files('command_output.c', 'entries.c', 'period.c', 'screen.c', 'table.c',
                     'table_text.c', 'top.c')
cli_sources += files(ncurses.found() ? 'terminal.c' : 'terminal_built_out.c')
cli_deps += ncurses.partial_dependency(compile_args: true)
