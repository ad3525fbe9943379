/* A thread's general registers, numbered as DWARF numbers them. Each architecture gives:
 *
 *   REGISTER_COUNT, REGISTER_SP, REGISTER_FP, REGISTER_PC
 *   REGISTER_RETURN            where call-frame rules keep the return address
 *   ELF_MACHINE
 *   PERF_REGISTER_MASK         what to ask of perf
 *   registers_from_perf()      from the values that perf then gives
 *   registers_from_context()   from a signal's context. Signals: safe.
 *   registers_after_sigprocmask()  whether they look as that system call leaves them
 *   code_address()             a return address without its signature */
#pragma once

#include <elf.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#if defined(__x86_64__)
#include "os/registers_x86_64.h"
#elif defined(__aarch64__)
#include "os/registers_arm64.h"
#else
#error "ownperf supports x86-64 and arm64"
#endif
