#!/bin/sh
# In the guest that has the console: `cases.sh CASE`. Port 1 is the dashboard, 2 the other Linux's shell, and 3 a cell.
set -eu

same() {
    [ "$1" = "$2" ] || { echo "got \`$1\`, not \`$2\`" >&2; exit 1; }
}

# One number of the dashboard's status.
dashboard() {
    echo status | channel 1 1 | sed "s/.*$1 \([0-9]*\).*/\1/"
}

# Waits until the other Linux has booted so many times.
await_boots() {
    while [ "$(dashboard hellos)" -lt "$1" ]; do sleep 0.2; done
}

devices() {
    same "$(nproc) $(taskset -c 1 sh -c 'echo second')" "2 second"
    [ "$(date +%Y)" -ge 2025 ]
    head -c 3000000 /dev/urandom >/tmp/random
    dd if=/tmp/random of=/data/random bs=1M conv=fsync 2>/dev/null
    md5sum </tmp/random >/data/sum
    echo 3 >/proc/sys/vm/drop_caches
    cmp /tmp/random /data/random
    echo 'speed 88' | channel 1
    same "$(dashboard speed)" 88
    if [ "${1:-}" = serve ]; then
        httpd -h /data
        echo '=== serving'
        cat >/dev/null
    fi
}

talk() {
    same "$(echo 'hello cell' | channel 3 1)" 'HELLO CELL'
    # Each is many times what its channel holds.
    same "$(seq 3000 | channel 3 3000 | md5sum)" "$(seq 3000 | md5sum)"
    same "$(echo 'seq 5000' | channel 2 5000 | md5sum)" "$(seq 5000 | md5sum)"
    if echo stray | channel 9 2>/dev/null; then exit 1; fi
    echo '!' | channel 3
    until [ "$(echo again | timeout 1 channel 3 1)" = AGAIN ]; do :; done
}

# Each of these ends the other Linux's machine.
offend() {
    echo 'devmem 0x30000000' | channel 2
    await_boots 2
    # It takes its sockets' device from the driver, and makes the kernel's code a queue.
    cat <<'END' | channel 2
{ echo a000200.virtio >/sys/bus/platform/drivers/virtio-mmio/unbind
for pair in 30:1 38:256 80:0x40010000 90:0x40010000 a0:0x40010000 44:1 70:15; do devmem 0xa0002${pair%:*} 32 ${pair#*:}; done; }
END
    await_boots 3
    same "$(echo 'echo alive' | channel 2 1)" alive
}

# Prints twenty statuses that follow a stamp, and then the last.
abuse() {
    await_boots 1
    sleep 2
    /stamp
    echo 'timeout 1 sh -c "while :; do :; done"; yes "speed 200" | timeout 1 channel 4; echo c >/proc/sysrq-trigger' | channel 2
    await_boots 2
    echo status | channel 1 1
}

# The disk is on the controller that it drives itself.
passed_through() {
    same "$(cat /sys/bus/pci/devices/*/vendor) $(grep -c 'nvme0n1 /data' /proc/mounts)" '0x1b36 1'
    devices alone
    grep nvme /proc/interrupts | awk '$2 + $3 > 3 { found = 1 } END { exit !found }'
}

"$@"
echo '=== passed'
