#!/bin/sh
# Usage: guest.sh machine | serve | version1
# What reads every process, or changes the whole machine.
set -eu
split=/build/tests/programs/split
status=0

fail() {
    echo "FAILED: $1"
    status=1
}

# Usage: figure KEY    A number of the JSON report.
figure() {
    sed -n "s/^ *\"$1\": \([0-9.e+-]*\),\{0,1\}\$/\1/p" report.json | head -n 1
}

holds() {
    awk "BEGIN { exit !($1) }" || fail "not true: $1"
}

has_stack() {
    grep -q "$1" out.folded || fail "no stack matches $1"
}

read_recording() {
    ownperf report --no-debug-info -n 15 >report.txt 2>/dev/null
    ownperf report --no-debug-info --json >report.json 2>/dev/null
    ownperf export --no-debug-info -o out.folded 2>/dev/null
    head -n 30 report.txt
}

# Usage: start_in FOLDER    Starts a busy process in a new cgroup.
start_in() {
    mkdir -p "$1"
    sh -c "echo \$\$ >$1/cgroup.procs; exec $split 1000000" &
    busy=$!
    until grep -q split "/proc/$busy/comm"; do sleep 0.1; done
}

# Usage: scrape PATH
scrape() {
    wget -q -O - --header 'Authorization: Bearer guest' "http://127.0.0.1:9464$1"
}

# Usage: metric NAME    Its value in the latest scrape. NAME includes the labels.
metric() {
    awk -v name="ownperf_$1" '$1 == name { value = $2 } END { print value + 0 }' metrics.txt
}

case $1 in
machine)
    mkdir cgroups
    mount -t cgroup2 none cgroups
    start_in cgroups/work.service
    # Clearing network namespaces away keeps kernel threads busy.
    while [ ! -e stop ]; do unshare -n true; done &
    ownperf record -q -a -F 499 --stack-size 8K -d 4
    touch stop
    wait $!
    read_recording
    has_stack '_start;.*;main;sixty'
    has_stack 'ret_from_fork;kthread;'
    grep -q '"name": "ownperf"' report.json || fail "ownperf has no row"
    grep -q '"value": "work.service"' report.json || fail "the unit is no label"
    ! grep ';do_idle' out.folded | grep -v 'irq;\|softirq\|flush_smp_call' || fail "idle time has stacks"
    holds "$(figure weight) / 1e9 > 0.9 * $(figure cpu_seconds)"

    ownperf top -a -F 199 -I 2s -d 3 --by unit | tee top.txt
    grep -q 'CPUs busy' top.txt || fail "top has no heading"
    grep -q ' work.service$' top.txt || fail "top shows no unit"

    # Nothing has touched this kernel's controllers, so perf events do not yet know its cgroups.
    ownperf stat --cgroup /work.service -d 0.1 2>&1 | grep 'echo +pids' || fail "no advice"
    echo +pids >cgroups/cgroup.subtree_control
    ownperf record -q --cgroup /work.service -F 199 --stack-size 8K -d 1
    read_recording
    has_stack '_start;.*;main;sixty'

    kill "$busy"
    ownperf record -q -a -F 99 -d 3
    read_recording
    capacity="$(figure elapsed_seconds) * $(grep -c '^cpu[0-9]' /proc/stat)"
    holds "$(figure idle_seconds) > 0.3 * $capacity"
    holds "$(figure idle_seconds) + $(figure cpu_seconds) < 1.03 * $capacity"
    holds "$(figure idle_seconds) + $(figure cpu_seconds) > 0.6 * $capacity"

    ownperf stat -a -d 1 -e task-clock,context-switches | tee report.txt
    holds "$(awk '/task-clock/ { print $(NF - 1) }' report.txt) < 1"
    su nobody -c "/build/ownperf record -a -o other" >report.txt 2>&1 && fail "anyone may record all"
    grep -q 'whole machine needs root, CAP_PERFMON' report.txt || fail "the cause is not named"
    rmdir cgroups/work.service
    umount cgroups
    ;;
serve)
    ifconfig lo up
    mkdir cgroups
    mount -t cgroup2 none cgroups
    start_in cgroups/web.service
    web=$busy
    # This kernel has its socket diagnostics in a module that is absent, so clients need a token.
    OWNPERF_TOKEN=guest ownperf serve -a --listen 127.0.0.1:9464 --stack-size 8K 2>said.txt &
    server=$!
    until grep -q serving said.txt; do
        kill -0 "$server" || { cat said.txt; exit 1; }
        sleep 0.1
    done
    # A container that starts after the server.
    id=$(echo container | sha256sum | cut -d' ' -f1)
    start_in "cgroups/docker-$id.scope"

    scrape '/debug/pprof/profile?seconds=2' >profile.gz
    gunzip profile.gz
    for text in sixty cgroup /web.service unit container "docker-$id.scope"; do
        grep -q "$text" profile || fail "the profile lacks $text"
    done

    scrape /metrics >metrics.txt
    grep -v '^#' metrics.txt
    of_web=$(metric 'unit_cpu_seconds_total{unit="web.service",container=""}')
    of_box=$(metric "unit_cpu_seconds_total{unit=\"docker-$id.scope\",container=\"$id\"}")
    holds "$of_web > 0 && $of_box > 0"
    # The container's cgroup has existed only while the server ran, so the kernel's count bounds it.
    counted=$(awk '/^usage_usec/ { print $2 / 1e6 }' "cgroups/docker-$id.scope/cpu.stat")
    holds "$of_box < 1.5 * $counted + 0.1"

    kill "$server" "$web" "$busy"
    wait "$server" || fail "serve ended with status $?"
    wait
    cat said.txt
    rmdir cgroups/web.service "cgroups/docker-$id.scope"
    umount cgroups
    ;;
version1)
    mkdir cgroups
    # The controller is free only once the kernel has let go of the cgroups of version 2.
    timeout 30 sh -c 'until mount -t cgroup -o perf_event none cgroups; do sleep 0.2; done'
    start_in cgroups/outer/inner
    ownperf record -q --cgroup /outer -F 199 --stack-size 8K -d 2
    ownperf stat --cgroup cgroups/outer -d 1 -e task-clock | tee stat.txt
    kill "$busy"
    read_recording
    has_stack '_start;.*;main;sixty'
    grep -q '"value": "/outer/inner"' report.json || fail "the cgroup is no label"
    holds "$(figure samples) > 20 && $(figure weight) / 1e9 > 0.9 * $(figure cpu_seconds)"
    holds "$(awk '/task-clock/ { print $(NF - 1) }' stat.txt) > 0.05"
    ;;
esac
exit $status
