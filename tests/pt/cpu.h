/* The CPU's part: packets for the executions in $FAKE_MACHINE/steps, by libipt's encoder. Its core
 * runs at the TSC's rate, which is 100 times the crystal's. */
#pragma once

#include <intel-pt.h>

#include "pt/driver.h"

enum {
    CALL_RUNS = 4,
    INTERRUPT_RUN = 4,
};

struct instruction {
    uint64_t address;
    unsigned size;
    char kind[8];
};

struct run {
    size_t count;
    struct instruction *at;
};

extern struct run runs[CALL_RUNS + 1];
void runs_load(void);

struct cpu {
    struct fake_event *event; /* NULL: the thread is not traced */
    uint64_t tsc;
    unsigned ticks_per_instruction;
    bool skips_first_psb;
    bool has_real_time; /* and so leaves the CPU without a call of cpu_switch() */

    uint64_t ip; /* 0 in user mode */
    uint64_t starts, told, last_ip, psb_due;
    struct pt_packet_tnt branches;
    struct pt_encoder *encoder;
    uint8_t scratch[32];
};

/* Each takes the event's lock. */
void cpu_enter(struct cpu *cpu, const struct run *run);
/* The last instruction goes to `resume`, which is 0 for user mode. */
void cpu_execute(struct cpu *cpu, const struct run *run, size_t from, size_t to, uint64_t resume);
void cpu_interrupt(struct cpu *cpu);
void cpu_switch(struct cpu *cpu, bool off_cpu);
/* Packets were lost up to here. */
void cpu_overflow(struct cpu *cpu, uint64_t ip);
/* Write padding until this many bytes are unread. */
void cpu_fill(struct cpu *cpu, uint64_t unread);
