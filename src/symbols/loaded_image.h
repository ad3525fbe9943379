/* Rebuilding a library from the memory of a process that has loaded it, when no file is left.
 *
 * What the loader maps includes the code, its call-frame rules and the dynamic symbols. The full
 * symbol table and the debug information are not there. */
#pragma once

#include "symbols/elf_file.h"

/* `memory` is open on /proc/PID/mem, and `base` is the address of the library's ELF header. The
 * image has each segment at its offset in the file. It fails as elf_file_open() does. */
bool loaded_image_read(struct elf_file *file, int memory, uint64_t base);
