/* Reading the machine code of the current process (see frames.h), for the unwinder. */
#pragma once

#include "collect/tasks.h"
#include "unwind/facts.h"
#include "unwind/starts.h"

enum {
    CODE_PAGE_BYTES = 4096,
    CODE_PAGES = 61,
};

struct frames;

/* It is large, but only code without rules touches much of it. */
struct code_reader {
    struct code_source source;
    struct frames *frames;
    struct code_facts facts;
    struct starts starts;
    struct code_page {
        struct code_key key;
        uint64_t read_at;
        size_t size;
        uint8_t bytes[CODE_PAGE_BYTES];
    } pages[CODE_PAGES];
};

/* NULL when out of memory. free() releases it. */
struct code_reader *code_reader_new(struct frames *frames);

/* Copy from a module's file, if that is still the same. Returns the number of bytes. */
size_t code_reader_read_file(const struct module *module, uint64_t offset, uint8_t *out,
                             size_t wanted);

/* The same from any of a process's memory, as it is now. */
size_t code_reader_read_process(const struct process *process, uint64_t address, void *out,
                                size_t wanted);
