/* The schema: every kind of event, once. `enum event_kind`, `struct event`, the encoder, the
 * decoder, the CTF metadata and the roles all follow from this list, so a new kind of event is one
 * entry here. Only event.h and schema.c include it, each time with other definitions of these:
 *
 *   KIND(number, constant, name, member, (role), (TYPE, field)...)
 *       A kind whose fields are those of `struct event_MEMBER`, which is `event.MEMBER`.
 *   KIND_SHARING(the same)
 *       A kind that uses another's member, or has no fields.
 *   FORM(number, constant, name, member, (implied), (TYPE, field)...)
 *       A shorter way to store another kind, for events whose other fields are as `implied` says.
 *       Consumers never see one. event_stored_kind() chooses it.
 *
 * The number and the fields are stored in recordings. So a number is never reused, and a new field
 * goes at the end, before only those of the types FLAG and RULES, which are not stored. The name is
 * the one in CTF. The role is an initializer of `struct event_role`, in schema.h. */

/* clang-format off */

/* The recording as a whole */

KIND(1, EVENT_BEGIN, "begin", begin, (ROLE_PASSES), /* it also defines MEASURE_SAMPLED */
     (STRING, engine),
     (STRING, trigger), /* the event that is sampled */
     (STRING, unit),
     (U32, rate),   /* requested, in Hz */
     (U64, period), /* the weight of one period; 0 if it varies */
     (U32, stack_bytes), (U8, samples_system_time),
     (U64, unix_time), /* in nanoseconds */
     (RULES, rules))
KIND_SHARING(2, EVENT_END, "end", none, (ROLE_PASSES))
/* What is recorded, in words, unless that is the first process with its descendants. */
KIND(55, EVENT_TARGET, "target", target, (ROLE_STANDS), (STRING, name))
KIND(3, EVENT_LOST, "lost", lost, (ROLE_PASSES),
     (STRING, cause), (U64, count),
     (U8, what),             /* enum loss_kind */
     (U32, pid), (U32, tid), /* of traced events. Both are 0 for threads that had no ring. */
     /* Of Intel PT: trace is missing between these times, before the buffer's next bytes. A buffer
      * of 2^shift_needed pages would have been enough; 0: no size would have helped. */
     (U32, buffer), (U64, from), (U64, to), (U8, shift_needed))
KIND(4, EVENT_UNSAMPLED, "unsampled", unsampled,
     (ROLE_STANDS, .pid = AT(unsampled.pid), .tid = AT(unsampled.tid)),
     (U32, pid), (U32, tid), /* tid 0: the whole process */
     (STRING, reason))
/* A reason to doubt the figures, which every report shows. */
KIND(47, EVENT_WARNING, "warning", warning, (ROLE_STANDS, .pid = AT(warning.pid)),
     (U32, pid), (U32, tid), /* that it is about, or 0 */
     (STRING, topic),        /* a fixed word, for scripts */
     (STRING, text))         /* whole sentences */
/* How the recorded command ended, as a shell shows it: 128 plus the signal, if one killed it. */
KIND(49, EVENT_STATUS, "status", status, (ROLE_PASSES), (U8, code))

/* Processes and threads */

KIND(5, EVENT_CPU_TIME, "cpu_time", cpu_time, (ROLE_PASSES, .pid = AT(cpu_time.pid)),
     (U32, pid),                  /* 0: all processes, those that have ended too */
     (U64, total), (U64, system)) /* nanoseconds since the recording began */
KIND(6, EVENT_FORK, "fork", fork, (ROLE_STANDS, .pid = AT(fork.pid)),
     (U32, pid), (U32, parent)) /* parent 0: none in the recording */
KIND(7, EVENT_EXEC, "exec", exec, (ROLE_STANDS, .pid = AT(exec.pid)), (U32, pid), (STRING, name))
KIND(8, EVENT_COMMAND, "command", command, (ROLE_STANDS, .pid = AT(command.pid)),
     (U32, pid), (STRING, line))
/* What a process has written over its arguments. The latest holds, until an exec. */
KIND(54, EVENT_TITLE, "title", title, (ROLE_STANDS, .pid = AT(title.pid)),
     (U32, pid), (STRING, text))
KIND(9, EVENT_EXIT, "exit", exit, (ROLE_PASSES, .pid = AT(exit.pid)), (U32, pid))
/* It comes before the thread's first sample or system call, and when its name changes. */
KIND(10, EVENT_THREAD, "thread", thread,
     (ROLE_PASSES, .pid = AT(thread.pid), .tid = AT(thread.tid)),
     (U32, pid), (U32, tid), (STRING, name))
/* The state holds until the thread's next switch. With tid 0, records were lost, so no thread's
 * state is known. */
KIND(22, EVENT_SWITCH, "switch", run_state,
     (ROLE_PASSES, .tid = AT(run_state.tid), .topic = TOPIC_WAITS),
     (U32, tid), (U32, cpu), (U8, state))

/* Code and stacks */

KIND(11, EVENT_MODULE, "module", module, (ROLE_DEFINES, THE(MODULE, module.id)),
     (U32, id), (U8, kind), (STRING, path),
     (STRING, build_id)) /* hexadecimal, or "" */
KIND(12, EVENT_FUNCTION, "function", function,
     (ROLE_DEFINES, THE(FUNCTION, function.id), {THE(MODULE, function.module)}),
     (U32, id), (U32, module), (ADDRESS, start),
     (STRING, name), /* as in the symbol table, or "" */
     /* For a local symbol, the source file that the symbol table puts it in. The second file of one
      * name is "NAME#2". May be "" or NULL, as may the next. */
     (STRING, source),
     /* The symbols of other functions that were folded into this code, between spaces. */
     (STRING, aliases),
     (U8, role)) /* enum function_role */
KIND(13, EVENT_FRAME, "frame", frame,
     (ROLE_DEFINES, THE(FRAME, frame.id), {THE(FUNCTION, frame.function)}),
     (U32, id), (U32, function),
     (ADDRESS, address)) /* inside the running or calling instruction */
/* The source line of a runtime's frame. It may come after samples, and name the frame anew. */
KIND(27, EVENT_FRAME_SOURCE, "frame_source", frame_source,
     (ROLE_AMENDS, THE(FRAME, frame_source.frame), {THE(FUNCTION, frame_source.function)}),
     (U32, frame), (U32, function), (U32, line), (STRING, file),
     (U32, offset)) /* in the function's machine code, if it has any */
/* The bytes of a JIT's function. They come before any of its frames. */
KIND(59, EVENT_MACHINE_CODE, "machine_code", machine_code,
     (ROLE_AMENDS, THE(FUNCTION, machine_code.function)),
     (U32, function), (U32, machine), /* the second as in an ELF header */
     (U32, size), (IDS, words))       /* four bytes to a word, the last filled with zeros */
/* Each frame, outermost first, defines a stack on top of the one before. The first goes on `parent`
 * (0: none), and the last is number `id`. */
KIND(14, EVENT_STACK, "stack", stack, (ROLE_DEFINES, THE(STACK, stack.id)),
     (U32, id), (U32, parent), (IDS, frames))

/* Measures and samples */

KIND(50, EVENT_MEASURE, "measure", measure, (ROLE_STANDS),
     (U8, id),
     (STRING, name), /* as --measure takes it */
     (STRING, unit), /* UNIT_NANOSECONDS, UNIT_BYTES, or else what is counted */
     (U64, period),  /* the weight that counts as 1 in a .folded file; 0 is the same as 1 */
     (IDS, parts),   /* if there are any, it has no samples of its own, and is their sum */
     (U8, is_default))
KIND(51, EVENT_SAMPLE, "measured_sample", sample,
     (ROLE_PASSES, .uses = {THE(STACK, sample.stack)}, .tid = AT(sample.tid)),
     (U32, tid),
     (U32, stack),     /* only a wait may have none */
     (U64, weight),    /* its value, in its measure's unit */
     (U8, inferred),   /* a caller or a register was worked out, and not read */
     (STRING, labels), /* "KEY=VALUE", with newlines between; NULL or "": none */
     /* Its interval, if it has one, lasted so long and ended so long before the event's time. A
      * wait can weigh more than that, since it also stands for short ones that no tick saw. */
     (U64, duration), (U64, ended_ago),
     (U8, measure),
     (U8, state),       /* RUN_BLOCKED or RUN_PREEMPTED for a wait, and else 0 */
     (FLAG, requested), /* by the program */
     (FLAG, uncovered)) /* it is no sample, but CPU time that none covers */
FORM(15, EVENT_PLAIN_SAMPLE, "sample", sample, (EVENT_SAMPLE),
     (U32, tid), (U32, stack), (U64, weight), (U8, inferred))
FORM(26, EVENT_LABELLED_SAMPLE, "labelled_sample", sample, (EVENT_SAMPLE),
     (U32, tid), (U32, stack), (U64, weight), (STRING, labels), (U8, inferred))
FORM(48, EVENT_UNCOVERED, "uncovered", sample, (EVENT_SAMPLE, .sample.uncovered = true),
     (U32, tid), (U32, stack), (U64, weight))
FORM(23, EVENT_WAIT, "wait", sample,
     (EVENT_SAMPLE, .sample = {.measure = MEASURE_OFF_CPU, .state = RUN_BLOCKED}),
     (U32, tid), (U32, stack), (U64, weight), (U8, inferred), (STRING, labels), (U64, duration),
     (U64, ended_ago))
FORM(52, EVENT_PREEMPTION, "preemption", sample,
     (EVENT_SAMPLE, .sample = {.measure = MEASURE_OFF_CPU, .state = RUN_PREEMPTED}),
     (U32, tid), (U32, stack), (U64, weight), (U8, inferred), (STRING, labels), (U64, duration),
     (U64, ended_ago))
/* The sampler thread's ticks since the last such event. */
KIND(25, EVENT_TICKS, "ticks", ticks, (ROLE_PASSES), (U64, taken), (U64, missed))

/* A wait for a lock has ended: see lock.h. */
KIND(58, EVENT_LOCK_WAIT, "lock_wait", lock_wait,
     (ROLE_PASSES, .uses = {THE(STACK, lock_wait.stack), THE(STACK, lock_wait.holder_stack)},
      .tid = AT(lock_wait.tid)),
     (U32, tid), (U32, stack), (U64, duration), (U64, ended_ago),
     (U32, holder),       /* the thread with the largest share of the wait, or 0 */
     (U32, holder_stack), /* with which that released the lock, or 0 */
     (STRING, name), (U8, kind), (STRING, labels),
     /* Of this wait together with the earlier ones that it stands for. */
     (U64, count), (U64, total), (U64, worst))

/* The heap: see heap.h. */

KIND(56, EVENT_HEAP, "heap", heap, (ROLE_STANDS, .pid = AT(heap.pid), .topic = TOPIC_HEAP),
     (U32, pid),      /* whose allocator has been reached; 0 just says that the heap is recorded */
     (U64, interval), /* the mean bytes between samples; 1: exact; 0: it grows */
     (U64, epoch))    /* when this changes, the earlier blocks will get no release */
KIND(57, EVENT_ALLOCATION, "allocation", allocation,
     (ROLE_PASSES, .uses = {THE(STACK, allocation.stack)}, .tid = AT(allocation.tid),
      .topic = TOPIC_HEAP),
     (U32, tid), (U32, stack),
     (U64, block), /* a number of its own */
     (U64, size),
     (U64, weight), (U64, count), /* the bytes and the allocations that it stands for */
     (U8, is_mapping), (STRING, labels))
KIND(60, EVENT_RELEASE, "release", release, (ROLE_PASSES, .topic = TOPIC_HEAP),
     (U64, number), /* one more than the last one's, unless some are missing */
     (U64, block),
     (U64, bytes), /* of a mapping; 0: all that remains of the block */
     (U8, cause))  /* enum release_cause */

/* The scheduler */

/* Of a cgroup with a CPU limit. Times are in nanoseconds. */
KIND(41, EVENT_THROTTLING, "throttling", throttling, (ROLE_PASSES),
     (STRING, cgroup), (U64, quota), (U64, period),
     (U64, periods), (U64, throttled), (U64, time)) /* since its previous one */
KIND(43, EVENT_CPU_PRESSURE, "cpu_pressure", cpu_pressure, (ROLE_PASSES),
     (U64, waited)) /* nanoseconds since boot in which some task waited for a CPU */
/* Only when the whole machine is recorded. */
KIND(53, EVENT_IDLE, "idle", idle, (ROLE_PASSES),
     (U64, time)) /* nanoseconds for which CPUs were idle since its previous one, summed */

/* Tracepoints. The traced events themselves are in streams of their own: see tracepoint.h. */

KIND(16, EVENT_TRACING, "tracing", tracing, (ROLE_STANDS, .topic = TOPIC_TRACING),
     (STRING, patterns), (U8, flight_recorder), (U64, buffer_bytes), (U64, memory_bytes))
/* A tracepoint in the program's code, whether or not it was on. */
KIND(17, EVENT_SITE, "site", site, (ROLE_STANDS, .topic = TOPIC_TRACING),
     (STRING, name), (STRING, file), (U32, line), (U8, is_span))
KIND(18, EVENT_TRACEPOINT, "tracepoint", tracepoint, (ROLE_STANDS, .topic = TOPIC_TRACING),
     (U32, id), (STRING, name), (U8, phase), (U8, counted),
     (STRING, fields),   /* "TYPE:NAME", with spaces between */
     (STRING, counters)) /* each ending with a newline */
KIND_SHARING(19, EVENT_TRACED_THREAD, "traced_thread", thread,
             (ROLE_PASSES, .topic = TOPIC_TRACING), (U32, pid), (U32, tid), (STRING, name))
KIND_SHARING(21, EVENT_SNAPSHOT, "snapshot", none, (ROLE_PASSES, .topic = TOPIC_TRACING))
/* A file of code that was sampled has tracepoints, whether or not they were recorded. */
KIND(61, EVENT_INSTRUMENTED, "instrumented", instrumented, (ROLE_STANDS), (STRING, path))
/* A quantity that timelines draw as a track. It holds until the next of its process and name. */
KIND(62, EVENT_VALUE, "value", value, (ROLE_PASSES, .pid = AT(value.pid)),
     (U32, pid), (STRING, name), (STRING, unit), (S64, amount)) /* the unit is as a measure's */
/* The scheduler has woken a thread that had been blocked for `duration`. */
KIND(63, EVENT_WAKEUP, "wakeup", wakeup,
     (ROLE_PASSES, .tid = AT(wakeup.tid), .topic = TOPIC_WAITS),
     (U32, tid), (U32, waker), /* 0: an interrupt, or a thread that is not recorded */
     (U8, by_interrupt), (U64, duration))

/* System calls: see syscall.h. */

KIND(29, EVENT_SYSCALLS, "syscalls", syscalls, (ROLE_STANDS, .topic = TOPIC_SYSCALLS),
     (STRING, patterns), (U64, min_duration), (U8, stacks),
     (STRING, kernel_trace), /* "samples", "pt" or "" */
     (U64, kernel_period))
KIND(30, EVENT_SYSCALL_NAME, "syscall_name", syscall_name,
     (ROLE_DEFINES, THE(SYSCALL, syscall_name.id), .topic = TOPIC_SYSCALLS),
     (U32, id), (STRING, name), (STRING, parameters))
/* It comes at the call's end. */
KIND(31, EVENT_SYSCALL, "syscall", syscall,
     (ROLE_PASSES, .uses = {THE(SYSCALL, syscall.name), THE(STACK, syscall.stack)},
      .tid = AT(syscall.tid), .topic = TOPIC_SYSCALLS),
     (U32, tid), (U32, name), (U8, flags), (S64, result), (U64, duration), (U64, off_cpu),
     (U32, stack), /* in user space, or 0 */
     (WORDS, arguments))
/* It belongs to the call that comes next. */
KIND(32, EVENT_KERNEL_SAMPLE, "kernel_sample", kernel_sample,
     (ROLE_PASSES, .uses = {THE(STACK, kernel_sample.stack)}, .topic = TOPIC_SYSCALLS),
     (U64, offset), /* from the call's start */
     (U32, stack),
     (U64, weight), /* nanoseconds */
     (U8, waiting)) /* off the CPU, for just that long */

/* Intel PT, whose traces and code are in files: see recording/pt_files.h. */

KIND(34, EVENT_PT, "pt", pt, (ROLE_PASSES, .topic = TOPIC_PT),
     (U32, family), (U8, model), (U8, stepping), (U8, mtc_period), (U8, nominal_ratio),
     (U32, tsc_numerator), (U32, tsc_denominator), /* of its ratio to the crystal */
     (U64, memory_bytes))
KIND(35, EVENT_PT_CLOCK, "pt_clock", pt_clock, (ROLE_PASSES, .topic = TOPIC_PT),
     (U64, tsc), (U64, time))
KIND(36, EVENT_PT_CODE, "pt_code", pt_code, (ROLE_PASSES, .topic = TOPIC_PT),
     (U8, kind), (ADDRESS, address), (U64, offset), (U64, size), (U32, checksum))
KIND(37, EVENT_PT_BUFFER, "pt_buffer", pt_buffer, (ROLE_PASSES, .topic = TOPIC_PT),
     (U32, id), (U32, pid), (U32, tid), (U8, shift), (U64, since))
/* The next bytes of the buffer's file. */
KIND(38, EVENT_PT_DATA, "pt_data", pt_data, (ROLE_PASSES, .topic = TOPIC_PT),
     (U32, buffer), (U32, size), (U32, checksum))
KIND(40, EVENT_PT_UNTRACED, "pt_untraced", pt_untraced, (ROLE_PASSES, .topic = TOPIC_PT),
     (U32, pid), (U32, tid), (STRING, reason))

/* What the writer says of the files */

/* After EVENT_BEGIN: this is one piece of a longer recording. */
KIND(42, EVENT_PIECE, "piece", piece, (ROLE_PASSES, .topic = TOPIC_FILE),
     (U32, number),
     (U32, first)) /* the number of the piece that the recording began with; 0: unknown */
/* The types of a kind's fields: see recording/layouts.h. */
KIND(44, EVENT_LAYOUT, "layout", layout, (ROLE_PASSES, .topic = TOPIC_FILE),
     (U8, kind), (STRING, types))
/* Before EVENT_END: the recording has this file, with at least so many bytes. */
KIND(45, EVENT_FILE, "file", file, (ROLE_PASSES, .topic = TOPIC_FILE), (STRING, name), (U64, size))
/* After EVENT_END: another piece follows. */
KIND_SHARING(46, EVENT_CONTINUED, "continued", none, (ROLE_PASSES, .topic = TOPIC_FILE))

/* Only in format 1. Consumers get the kinds above: see recording/format1.h. */

KIND(20, EVENT_TRACE_LOST, "trace_lost", trace_lost, (ROLE_PASSES, .topic = TOPIC_FILE),
     (U32, pid), (U32, tid), (STRING, cause), (U64, count), (U8, overwritten))
KIND(24, EVENT_WALL, "wall", wall, (ROLE_PASSES, .topic = TOPIC_FILE), (U32, rate))
FORM(28, EVENT_DETAIL_LOST, "detail_lost", lost, (EVENT_LOST, .lost.what = LOSS_OF_DETAILS),
     (STRING, cause), (U64, count))
FORM(33, EVENT_SYSCALLS_LOST, "syscalls_lost", lost, (EVENT_LOST, .lost.what = LOSS_OF_SYSCALLS),
     (STRING, cause), (U64, count))
KIND(39, EVENT_PT_LOST, "pt_lost", pt_lost, (ROLE_PASSES, .topic = TOPIC_FILE),
     (U32, buffer), (STRING, cause), (U64, from), (U64, to), (U8, shift_needed))

/* clang-format on */

#undef KIND
#undef KIND_SHARING
#undef FORM
