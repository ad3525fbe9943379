# ncurses is loaded when the screen is opened, so the build needs only its header.
ncurses = dependency('ncursesw', version: '>= 6', required: get_option('ncurses'))
