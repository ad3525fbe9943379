/* The little that is read from machine code to check a stack and to find a frame pointer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CALL_BYTES = 8, /* that hold any call */
    SIGRETURN_BYTES = 9,
    PROLOGUE_BYTES = 4096, /* as much of a function as is worth a look */
};

enum call_kind {
    CALL_NONE,
    CALL_DIRECT,
    CALL_INDIRECT,
    CALL_UNREADABLE, /* the code could not be had */
};

struct call_site {
    int32_t reach; /* of a direct call: its target, from the return address */
    enum call_kind kind;
};

/* The call, if any, that ends with the last of these bytes. */
struct call_site instructions_call(const uint8_t code[CALL_BYTES]);

/* Whether an instruction that sets FP to zero may be among these. */
bool instructions_clear_fp(const uint8_t *code, size_t size);

/* Whether these begin with the system call that ends a signal handler. */
bool instructions_return_from_signal(const uint8_t code[SIGRETURN_BYTES]);

/* Whether these begin with the system call that ends a thread. Only arm64 needs to know. */
bool instructions_end_thread(const uint8_t code[SIGRETURN_BYTES]);

/* Whether the instruction is one that fills the space between functions. */
bool instructions_pad(const uint8_t *code, size_t length);

/* Whether these begin the C library's code that a makecontext() function returns to. */
bool instructions_end_context(const uint8_t code[SIGRETURN_BYTES]);

struct prologue {
    uint32_t locals; /* bytes above SP, at least, that are no frame record */
    bool is_exact;   /* only saved registers lie between those and the record */
};

/* `code` is a function that keeps a frame pointer, from its start to where it is now. */
struct prologue instructions_prologue(const uint8_t *code, size_t size);
