#!/bin/sh
# Exact heap profiles in the arm64 guest: each function's bytes, under its whole stack.
set -eu

# expect SCENE LINE...
expect() {
    ownperf record -q -F 0 --heap-interval 1 -- /build/tests/heap/subject "$1" </dev/null
    ownperf export --measure live -o out.folded 2>/dev/null
    shift
    for line in "$@"; do
        grep -q "^[^[]*;$line\$" out.folded && continue
        echo "no stack matches $line"
        cat out.folded
        exit 1
    done
}

expect family 'main;.*by_malloc 1001' 'main;.*by_realloc 1003' 'main;.*by_strdup 12' \
    'main;.*by_posix_memalign 1008'
expect exec 'main;.*after_exec 1014' 'in_constructor 1009'
