"""What code that runs in a signal handler may call, and the reason for each exception."""

# From the list in signal-safety(7).
POSIX = """
    _exit access clock_gettime close connect execve fcntl fexecve fstat getegid geteuid getgid
    getpid getppid getuid kill lseek memchr memcmp memcpy memmove memset open poll pthread_self
    pthread_sigmask raise read readlink recvmsg send sendmsg sigaction sigaddset sigdelset
    sigemptyset sigfillset sigismember signal sigpending sigprocmask socket stat stpcpy strchr
    strcmp strcpy strcspn strlen strncmp strncpy strnlen strrchr strspn strstr tcsetattr unlink
    unlinkat write
""".split()

# Linux's own, or not in that list: glibc makes the system call and does nothing else.
SYSTEM_CALLS = """
    eventfd_write fallocate flock getresgid getresuid getrlimit getrusage getsid gettid getxattr
    madvise mmap munmap prctl pread sched_getcpu sched_yield sigaltstack syscall tgkill
    clone ioctl mremap munlock sendfile truncate
""".split()

# These take no lock, and touch only their arguments, constants or the calling thread's own words.
SELF_CONTAINED = """
    __cmsg_nxthdr __errno_location __sysv_signal basename bcmp getauxval getpagesize memmem
    mempcpy pthread_equal pthread_getspecific pthread_setcancelstate strchrnul
""".split()

SAFE = {*POSIX, *SYSTEM_CALLS, *SELF_CONTAINED}

# Each file under src/ that installs a handler: what it is built into, and the handlers.
HANDLERS = {
    "cli/compare_runner.c": ("ownperf", ["on_signal"]),
    "cli/stat.c": ("ownperf", []),  # it only puts back what SIGCHLD was
    "cli/supervise.c": ("ownperf", ["on_stop", "pass_on", "do_nothing"]),
    "cli/top/terminal.c": ("ownperf", ["on_fatal_signal", "on_suspension"]),
    "session/command.c": ("libownperf.so", []),  # it only has a command ignore a signal
    "sources/trace/snapshot_signal.c": ("libownperf.so", ["ask"]),
    "agent/set_id_signal.c": ("libownperf-core.so", ["on_signal"]),
    "agent/preload/filter_check.c": ("libownperf-preload.so", []),  # it only names the call
    "agent/preload/signal_stack.c": ("libownperf-preload.so", ["run_program_handler"]),
    "agent/preload/system_calls.c": ("libownperf-preload.so", []),  # it only names the call
    "agent/preload/signals.c": ("libownperf-preload.so", ["on_signal"]),
}

# Who calls through a pointer, and all that the pointer can be.
POINTERS = {
    "libownperf-core.so": {
        "ownperf_inline_missed": ["read_events"],  # of each source of counters
        "on_signal": ["on_timer"],  # and glibc's own handler of the signal
    },
    "libownperf-preload.so": {
        # posix_spawn() is not for handlers
        "start": ["start_at", "start_exec", "start_from_fd"],
        "run_with_own_descriptors": ["run_inspection", "copy_library", "open_event"],
        "call_on_stack": ["call_moved_handler"],
        "call_handler": [],  # the program's own
        "run_program_handler": [],  # the same
        # The rest call libc's through real(). execvpe() serves only those that search PATH.
        "_exit": ["libc:_exit"],
        "unlink": ["libc:unlink"],
        "unlinkat": ["libc:unlinkat"],
        "hand_over": ["libc:sigaction"],
        "call_moved_handler": ["libc:sigaltstack"],
        "call_prctl": ["libc:syscall"],
        "choose_stack": ["libc:sigaltstack"],
        "has_our_handler": ["libc:sigaction"],
        "install_handler": ["libc:sigaction"],
        "is_readable": ["libc:syscall"],
        "pass_on": ["libc:sigaction"],
        "set_handler": ["libc:signal", "libc:__sysv_signal"],
        "set_mask": ["libc:sigprocmask", "libc:pthread_sigmask"],
        "sigaltstack": ["libc:sigaltstack"],
        "signal_stack_set_action": ["libc:sigaction"],
        "signals_change_mask": ["libc:syscall"],
        "signals_expose": ["libc:sigaction"],
        "signals_set_raw_action": ["libc:syscall"],
        "syscall": ["libc:syscall"],
        "start_at": ["libc:syscall"],
        "start_exec": ["libc:execve"],
        "start_from_fd": ["libc:fexecve"],
    },
}

TRIED = "the lock is only tried, and the sample is dropped and counted if it is held"
BOUNDED = "the wait ends after a second, in case the handler has interrupted the lock's holder"
MASKED = "the lock is held only with signals blocked, so no handler interrupts its holder"

# Calls that are not followed, by caller and callee.
EXCUSED = {
    ("prepare_to_read", "ownperf_counters_prepare"):
        "counters.h requires a handler's thread to be prepared already",
    ("borrow", "begin_labels"): "trace.h says that OWNPERF_TAKE_OVER is not for handlers",
    ("ask", "ownperf_trace_snapshot"): "it is checked with the core, whose promise it is",
    ("real", "dlsym"): "only the first call looks anything up, and process_start() makes it",
    ("inspect", "program_find"): "only for execvp() and its kin, which are not for handlers",
    ("call_prctl", "threads_review"): "only for PR_SET_NAME, which no handler of ours sets",
    ("call_prctl", "seccomp_install"): "no handler of ours installs a filter",
    ("call_seccomp", "seccomp_install"): "no handler of ours installs a filter",
    ("add_large_ring", "pthread_mutex_trylock"): "if the lock is held, a later sample tries again",
    ("add_large_ring", "pthread_mutex_unlock"): "if the lock is held, a later sample tries again",
    ("take_sample", "pthread_mutex_trylock"): "if the lock is held, a later sample tries again",
    ("take_sample", "pthread_mutex_unlock"): "if the lock is held, a later sample tries again",
    ("add_python", "sampler_copy_python"):
        "only the preloaded library has it, and there it is checked for its own promise",
    ("threads_report_exit", "pthread_mutex_trylock"): "if the lock is held, nothing is reported",
    ("threads_report_exit", "pthread_mutex_unlock"): "if the lock is held, nothing is reported",
    ("library_table_announce", "pthread_mutex_trylock"): TRIED,
    ("library_table_announce", "pthread_mutex_unlock"): TRIED,
    ("stop_all", "pthread_mutex_timedlock"): BOUNDED,
    ("stop_all", "pthread_mutex_unlock"): BOUNDED,
    ("rings_lock", "pthread_mutex_lock"): MASKED,
    ("rings_unlock", "pthread_mutex_unlock"): MASKED,
}
