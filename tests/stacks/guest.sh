#!/bin/sh
# Usage: guest.sh bare ENGINE | go    Stacks that need more than call-frame rules, on arm64.
set -eu
programs=/build/tests/stacks

record() {
    ownperf record -q "$@" 2>/dev/null
    ownperf export --no-debug-info -o out.folded 2>/dev/null
}

# Usage: expect PERCENT FUNCTION CALLERS
# At least PERCENT of the function's samples have these callers, and the others are truncated.
# What Go's runtime does for itself is left out.
expect() {
    awk -v least="$1" -v name=";$2[; ]" -v callers="^$3;$2[; ]" '
        /^runtime[.][^;]*;runtime[.]/ { next }
        $0 ~ name { all += $NF; if ($0 ~ callers) whole += $NF; else if (!/^.truncated/) wrong++ }
        END { print whole + 0, "of", all; exit wrong || !all || 100 * whole < least * all }' \
        out.folded && return
    echo "fewer than $1 % of $2 are under $3, or some are under others"
    cat out.folded
    exit 1
}

case $1 in
bare)
    record --engine "$2" -F 199 -- "$programs/bare-shapes" plain
    expect 100 leaf '_start;.*;main;middle'
    record --engine "$2" -F 199 -- "$programs/bare-shapes" thread
    expect 100 leaf '[^[]*;in_thread;middle'
    record --engine "$2" -F 199 -- "$programs/bare-shapes" signal
    expect 100 leaf '_start;.*;main;raises;.*;[[]signal];on_signal;middle'
    record --engine "$2" -F 199 -- "$programs/bare-shapes" medium
    expect 100 leaf '_start;.*;main;medium_frame;grows_frame'
    ;;
go)
    # The kernel's chain leads out of the vDSO. The other two may be truncated, but never wrong.
    main='runtime.goexit[^;]*;main.main.[a-z]*1;main.work'
    record -- "$programs/switches" cgo
    expect 0 inC "$main;main.callsC;main._Cfunc_inC[^;]*;runtime.cgocall;runtime.asmcgocall.*"
    record -- "$programs/switches" systemstack
    expect 0 runtime.callers.func1 \
        "$main(;main.walksItself)+(;runtime.Callers)?;runtime.callers;runtime.systemstack[^;]*"
    record -- "$programs/switches" vdso
    expect 50 __kernel_clock_gettime "$main;.*runtime.(nanotime1|walltime)[^;]*"
    ;;
esac
