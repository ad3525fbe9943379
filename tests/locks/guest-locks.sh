#!/bin/sh
# Locks in the arm64 guest: who waited for whom, and that each call gives what glibc's does.
set -eu

ownperf record -q -F 0 --locks -- /build/tests/locks/contend results </dev/null
ownperf record -q -F 0 --locks -- /build/tests/locks/contend queue </dev/null

# expect MEASURE FUNCTION
expect() {
    ownperf export --measure "$1" --label lock=table_lock -o out.folded 2>/dev/null
    grep -q "^[^[]*;$2 [0-9]*\$" out.folded && return
    echo "no stack of $1 ends in $2"
    cat out.folded
    exit 1
}

expect lock-wait pass_on
# Both of these release the lock by a tail call.
expect lock-blame hold_mutex
expect lock-blame pass_on
