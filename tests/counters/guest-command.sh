#!/bin/sh
# `ownperf list` and `ownperf stat` on the emulated PMU.
set -ex
expect() { grep -E "$1" out || { cat out; exit 1; }; }
busy='/build/tests/counters/busy 1 100 30'

ownperf list >out
expect '^  instructions +hardware +instruction '
expect '^  armv8_pmuv3/inst_retired/ +armv8_pmuv3 +instruction'

# The guest runs one instruction a cycle and a nanosecond.
# shellcheck disable=SC2086
ownperf stat -o out -- $busy
expect ' cycles +(0\.9.|1\.0.) GHz'
expect ' instructions +(0\.9.|1\.0.) per cycle'

# More events than counters take turns, unless braces hold them together.
eight=r08,r08,r08,r08,r08,r08,r08,instructions
# shellcheck disable=SC2086
ownperf stat -o out -e "task-clock,$eight" -- $busy
expect ' instructions +(9[5-9].|1,0[0-4].),...,... per CPU second +\(scaled from .. %'
if ownperf stat -e "{$eight}" true 2>out; then exit 1; fi
expect 'too many for the PMU'

ownperf stat -e inst_retired:u,cpu_cycles:u -- true 2>out
expect ' inst_retired:u .* per cycle'

su nobody -c '/build/ownperf stat -e instructions true' 2>out
expect '^instructions: user mode only'

ownperf doctor --test >out
expect '^pass +a known loop'

# Debian's default.
sysctl -w kernel.perf_event_paranoid=3
if su nobody -c '/build/ownperf stat -e cycles true' 2>out; then exit 1; fi
expect 'perf_event_paranoid is 3.*sysctl kernel.perf_event_paranoid=2'
su nobody -c '/build/tests/counters/agree accounting'
