full_sources += files('calls.c', 'int80.c', 'records.c', 'source.c', 'table.c', 'tracefs.c')

syscall_headers = {'native': 'asm/unistd.h'}
if host_machine.cpu_family() == 'x86_64'
  syscall_headers += {'i386': 'asm/unistd_32.h'}
endif
foreach name, header : syscall_headers
  full_sources += custom_target('syscalls-' + name, output: 'syscalls_@0@.h'.format(name),
    capture: true,
    command: [find_program('python3'), files('list_numbers.py'), header, cc.cmd_array()])
endforeach
