#!/bin/sh
# System calls in the arm64 guest, whose mounts and settings are its own.
set -eu
calls=/build/tests/syscalls/calls

expect() {
    grep -qE -- "$1" out || { echo "nothing matches $1"; cat out; exit 1; }
}

ownperf record -q -F 0 --syscalls -- $calls awkward
ownperf export -o out.trace.json 2>/dev/null
mv out.trace.json out
expect '"read\(fd=3, buf=0x[0-9a-f]+, count=1\) = ERESTARTSYS"'
expect '"read\(fd=3, buf=0x[0-9a-f]+, count=1\) = 1"'
expect '"rt_sigreturn\(\) = EINTR"'
expect '"close\(fd=-1\) = EBADF"'
expect '"execve\(filename=[^"]*\) = 0"'
expect '"exit_group\(error_code=3\) = \? \(never returned\)"'

ownperf record -q -F 0 --syscalls=clock_nanosleep --syscall-stacks --kernel-trace \
    --kernel-trace-rate 99 -- $calls slow 0
ownperf report --syscalls >out
expect '^1 system calls matching'
expect 'from .*nap < .*main'
expect 'waiting in .*nanosleep'

# Without root, once an administrator has done as the messages say.
mount -t tracefs nodev /sys/kernel/tracing
record="/build/ownperf record -q -o mine -F 0 --syscalls -- $calls nothing"
su nobody -c "$record" >out 2>&1 || true
expect 'sudo sysctl kernel.perf_event_paranoid=1'
sysctl -qw kernel.perf_event_paranoid=1
su nobody -c "$record" >out 2>&1 || true
expect 'sudo mount -o remount'
sh -c "$(sed 's/.*sudo //' out)"
su nobody -c "$record"
ownperf report mine -n 20 >out
expect ' memfd_create$'
umount /sys/kernel/tracing
