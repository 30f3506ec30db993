#!/bin/sh
# lmbench.sh SETTLE ROW...: prints each row's nanoseconds, for one operation or for a KiB.
set -eu

# LMbench's timing loops last 20 ms, which is five ticks.
export ENOUGH=20000 LOOP_O=0 TIMING_O=0
speed=1

# With fast-clock.c, and its factor.
fast() {
    speed=64
    export ENOUGH=$((ENOUGH * speed)) LD_PRELOAD=/usr/bin/fast-clock.so
    "$@"
}

# The last number of a program's report.
figure() {
    program=$1
    shift
    "$program" -P 1 -N 3 "$@" >/tmp/report 2>&1 || { cat /tmp/report >&2 && return 1; }
    awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^[0-9.]+$/) last = $i } END { print last }' /tmp/report
}

latency() {
    awk "BEGIN { printf \"%.1f\n\", $(figure "$@") * 1000 / $speed }"
}

bandwidth() {
    awk "BEGIN { printf \"%.2f\n\", 1024 * 1000 / $(figure "$@") / $speed }"
}

# CORE KIND PROGRAM ARGUMENT...: with the program's server on that core, and its client on core 0.
served() {
    core=$1 kind=$2 program=$3
    shift 3
    taskset -c "$core" "$program" -s >/dev/null 2>&1
    sleep 0.1
    "$kind" "$program" "$@" localhost
    "$program" -S localhost >/dev/null 2>&1 || true
    sleep 0.1
}

mkdir -p /var/tmp/lmbench
cp /usr/bin/hello /var/tmp/lmbench
cd /tmp
dd if=/dev/zero of=file bs=1M count=64 2>/dev/null
taskset -p -c 0 $$ >/dev/null
sleep "$1"
shift
for row; do
    ($row)
done
