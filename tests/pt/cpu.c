#include "pt/cpu.h"

#include "support/check.h"

enum {
    CRYSTAL = 100,
    LONGEST_REAL_WAIT = 50000,
    RATIO = 20,
    PSB_BYTES = 2048,
};

struct run runs[CALL_RUNS + 1];

void runs_load(void)
{
    char line[4096];
    snprintf(line, sizeof line, "%s/steps", getenv("FAKE_MACHINE"));
    FILE *file = fopen(line, "r");
    CHECK(file);
    for (int index = -1; fgets(line, sizeof line, file);) {
        struct instruction i;
        if (!strcmp(line, "run\n")) {
            CHECK(++index <= INTERRUPT_RUN);
            CHECK((runs[index].at = calloc(1 << 16, sizeof i)));
            continue;
        }
        CHECK(index >= 0 && sscanf(line, "%lx %u %7s", &i.address, &i.size, i.kind) == 3);
        CHECK(runs[index].count < 1 << 16);
        runs[index].at[runs[index].count++] = i;
    }
    fclose(file);
}

static void put(struct cpu *c, struct pt_packet packet)
{
    if (!c->encoder)
        c->encoder = pt_alloc_encoder(&(struct pt_config){sizeof(struct pt_config), c->scratch,
                                                          .end = c->scratch + sizeof c->scratch});
    CHECK(!pt_enc_sync_set(c->encoder, 0));
    int size = pt_enc_next(c->encoder, &packet);
    CHECK(size > 0);
    c->event->tsc = c->tsc;
    fake_write(c->event, c->scratch, size);
}

#define PUT(c, packet_type, ...) put(c, (struct pt_packet){.type = (packet_type), __VA_ARGS__})

static void put_ip(struct cpu *c, enum pt_packet_type type, uint64_t ip)
{
    uint64_t differing = ip ^ c->last_ip;
    enum pt_ip_compression how = !ip                  ? pt_ipc_suppressed
                                 : !(differing >> 16) ? pt_ipc_update_16
                                 : !(differing >> 32) ? pt_ipc_update_32
                                                      : pt_ipc_sext_48;
    PUT(c, type, .payload.ip = {how, ip});
    c->last_ip = ip ?: c->last_ip;
}

static void flush_branches(struct cpu *c)
{
    if (c->branches.bit_size)
        PUT(c, ppt_tnt_8, .payload.tnt = c->branches);
    c->branches = (struct pt_packet_tnt){0};
}

static void put_clock(struct cpu *c)
{
    PUT(c, ppt_tsc, .payload.tsc = {c->tsc & (UINT64_MAX >> 8)});
    PUT(c, ppt_tma, .payload.tma = {c->tsc / CRYSTAL, c->tsc % CRYSTAL});
    PUT(c, ppt_cbr, .payload.cbr = {RATIO});
    c->told = c->tsc;
}

static void put_cycles(struct cpu *c, uint64_t until)
{
    if (until > c->told)
        PUT(c, ppt_cyc, .payload.cyc = {until - c->told});
    c->told = until;
}

/* Timing packets come for as long as the thread is on the CPU, in user mode too. */
static void tell_time(struct cpu *c)
{
    flush_branches(c);
    if (c->has_real_time && c->tsc - c->told > LONGEST_REAL_WAIT)
        put_clock(c);
    uint64_t period = (uint64_t)CRYSTAL << c->event->mtc_period;
    for (uint64_t mtc = c->told / period + 1; mtc * period <= c->tsc; mtc++) {
        put_cycles(c, mtc * period);
        PUT(c, ppt_mtc, .payload.mtc = {mtc});
    }
    put_cycles(c, c->tsc);
}

static void put_mode(struct cpu *c)
{
    PUT(c, ppt_mode, .payload.mode = {pt_mol_exec, .bits.exec = {.csl = 1}});
}

static void put_psb(struct cpu *c, uint64_t ip)
{
    c->psb_due = c->event->next + PSB_BYTES;
    c->last_ip = 0;
    PUT(c, ppt_psb);
    put_clock(c);
    put_mode(c);
    if (ip)
        put_ip(c, ppt_fup, ip);
    PUT(c, ppt_psbend);
}

/* By erratum BDM70 it has an address, though the flow is not yet being traced. */
static void put_first_psb(struct cpu *c)
{
    put_psb(c, c->ip ?: runs[0].at->address);
    c->last_ip = 0;
}

/* Between two instructions. Only the first start brings a PSB; after that they go by bytes. */
static bool is_traced(struct cpu *c)
{
    if (!c->event || !c->event->tracing)
        return false;
    if (c->starts != c->event->starts) {
        c->branches = (struct pt_packet_tnt){0};
        c->last_ip = 0;
        if (c->starts || c->skips_first_psb)
            put_clock(c);
        else
            put_first_psb(c);
        c->psb_due = c->psb_due ?: PSB_BYTES;
        c->starts = c->event->starts;
        put_mode(c);
        if (c->ip)
            put_ip(c, ppt_tip_pge, c->ip);
    } else if (c->event->next >= c->psb_due) {
        tell_time(c);
        put_psb(c, c->ip);
    }
    return true;
}

static void lock(struct cpu *c)
{
    if (c->event)
        fake_lock(c->event);
}

static void unlock(struct cpu *c)
{
    if (c->event)
        fake_unlock(c->event);
}

void cpu_enter(struct cpu *c, const struct run *run)
{
    lock(c);
    if (is_traced(c)) {
        tell_time(c);
        put_ip(c, ppt_tip_pge, run->at->address);
    }
    c->ip = run->at->address;
    unlock(c);
}

static void retire(struct cpu *c, const struct instruction *i, uint64_t next)
{
    if (!strcmp(i->kind, "branch")) {
        if (!c->branches.bit_size)
            tell_time(c);
        c->branches.payload = c->branches.payload << 1 | (next != i->address + i->size);
        if (++c->branches.bit_size == 6)
            flush_branches(c);
    } else if (strchr(i->kind, '*') || !strcmp(i->kind, "return") || !strcmp(i->kind, "leave")) {
        tell_time(c);
        put_ip(c, next ? ppt_tip : ppt_tip_pgd, next);
    }
}

void cpu_execute(struct cpu *c, const struct run *run, size_t from, size_t to, uint64_t resume)
{
    lock(c);
    for (size_t i = from; i < to; i++) {
        bool traced = is_traced(c);
        c->ip = i + 1 < run->count ? run->at[i + 1].address : resume;
        c->tsc += c->ticks_per_instruction;
        if (traced)
            retire(c, &run->at[i], c->ip);
    }
    unlock(c);
}

void cpu_interrupt(struct cpu *c)
{
    const struct run *handler = &runs[INTERRUPT_RUN];
    uint64_t resume = c->ip;
    lock(c);
    if (is_traced(c)) {
        tell_time(c);
        if (resume)
            put_ip(c, ppt_fup, resume);
        put_ip(c, resume ? ppt_tip : ppt_tip_pge, handler->at->address);
    }
    c->ip = handler->at->address;
    unlock(c);
    cpu_execute(c, handler, 0, handler->count, resume);
}

void cpu_switch(struct cpu *c, bool off_cpu)
{
    lock(c);
    if (off_cpu && is_traced(c) && c->ip) {
        tell_time(c);
        put_ip(c, ppt_fup, c->ip);
        put_ip(c, ppt_tip_pgd, 0);
    }
    if (c->event) {
        c->event->tsc = c->tsc;
        fake_switch(c->event, off_cpu);
    }
    is_traced(c);
    unlock(c);
}

void cpu_overflow(struct cpu *c, uint64_t ip)
{
    lock(c);
    if (is_traced(c)) {
        flush_branches(c);
        PUT(c, ppt_ovf);
        c->last_ip = 0;
        put_clock(c);
        put_ip(c, ppt_fup, ip);
    }
    c->ip = ip;
    unlock(c);
}

void cpu_fill(struct cpu *c, uint64_t unread)
{
    lock(c);
    while (c->event->tracing && c->event->next - fake_page(c->event)->aux_tail < unread)
        PUT(c, ppt_pad);
    unlock(c);
}
