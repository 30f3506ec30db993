#!/bin/sh
# guest.sh guest|board SETTLE ROW...: prints each row's nanoseconds for one operation, and the exits and seconds of its run.
set -eu

# LMbench's timing loops last 40 ms, which is ten ticks.
export ENOUGH=40000 LOOP_O=0 TIMING_O=0

latency() {
    program=$1
    shift
    "$program" -N 3 "$@" 2>&1 | awk '/microseconds/ { print $(NF - 1) * 1000 }'
}

# An operation is a KiB that is sent.
stream() {
    netperf -H 127.0.0.1 -l 1 -P 0 -f K -t "$1" -- -m 16384 -o LOCAL_SEND_THROUGHPUT | awk '{ print 1e9 / $1 }'
}

exits() {
    if [ "$place" = guest ]; then echo $(($(devmem 0x09020000 64))); else echo 0; fi
}

place=$1
mkdir -p /var/tmp/lmbench
cp /usr/bin/hello /var/tmp/lmbench
head -c 4096 /dev/zero >/tmp/file
printf 'ip 0 IP\nudp 17 UDP\n' >/etc/protocols
cd /tmp
# Names resolve only on a machine that has some other address.
ip address add 127.0.0.2/8 dev lo
netserver -4 >/dev/null
sleep "$2"
shift 2
for row; do
    before=$(exits)
    read -r start _ </proc/uptime
    figure=$($row)
    read -r end _ </proc/uptime
    echo "$figure $(($(exits) - before)) $(awk "BEGIN { print $end - $start }")"
done
