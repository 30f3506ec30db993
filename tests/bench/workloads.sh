#!/bin/sh
# Real programs for `cargo xtask bench`. Each line of input is `WORKLOAD_STEP COUNT WORD...`, and is
# answered by `ok`, with the kernel's counters if it has any.
#
#   prepare   sets the scene, off the clock
#   run       does COUNT operations, on the clock
#   finish    checks that they were done, and tidies up

# Mounting afresh empties the page cache on both kernels.
cold() {
    disk=$(awk '$2 == "/data" { print $1 }' /proc/mounts) &&
        umount /data && mount -t ext4 "$disk" /data
}

# Waits until a command succeeds, for as long as the server lives.
await() {
    until "$@"; do
        kill -0 "$server" && sleep 0.05 || return
    done
}

# COUNT PATTERN BLOCK_KIB OPTION...
fio_prepare() {
    # Only a sequential write makes a new file.
    if [ "$2" != write ]; then
        dd if=/dev/zero of=/data/fio bs=128k count=$(($1 * $3 / 128)) || return
    fi
    cold
}

fio_run() {
    size=$(($1 * $3)) pattern=$2 block=$3
    shift 3
    fio --name=bench --filename=/data/fio --size="$size"k --rw="$pattern" --bs="$block"k \
        --ioengine=psync --thread --fallocate=none --invalidate=0 --gtod_reduce=1 \
        --clocksource=clock_gettime --disk_util=0 --eta=never "$@" >/tmp/report && sync
}

fio_finish() {
    grep -E "issued rwts: total=(0,)?$1," /tmp/report && rm /data/fio && sync
}

# COUNT, and `host` if the client is there.
iperf3_prepare() {
    : >/tmp/server
    iperf3 --server --one-off --interval 0 --forceflush >/tmp/server 2>&1 &
    server=$!
    await grep listening /tmp/server
}

iperf3_run() {
    if [ "$2" != host ]; then
        iperf3 --client 127.0.0.1 --interval 0 --length 128K --blockcount "$1" || return
    fi
    wait "$server"
}

iperf3_finish() {
    ! grep error /tmp/server
}

# COUNT COMMAND
redis_prepare() {
    redis-server --save '' --dir /data >/tmp/server 2>&1 &
    server=$!
    await redis-cli set key:__rand_int__ xxx
}

redis_run() {
    redis-benchmark -q -c 50 -n "$1" -t "$2"
}

redis_finish() {
    calls=$(redis-cli info commandstats | sed -n "s/^cmdstat_$2:calls=\([0-9]*\).*/\1/p")
    redis-cli shutdown nosave && wait "$server" && [ "$calls" -ge "$1" ]
}

# COUNT AB_OPTION...
nginx_prepare() {
    head -c 4096 /dev/zero >/data/page && sync || return
    cat >/tmp/nginx.conf <<END
daemon off;
events { worker_connections 256; }
http {
    access_log off;
    sendfile on;
    keepalive_requests 1000000;
    server { listen 8080; root /data; }
}
END
    mkdir -p /var/lib/nginx /var/log/nginx
    nginx -c /tmp/nginx.conf &
    server=$!
    await busybox wget -q -O /dev/null http://127.0.0.1:8080/page
}

nginx_run() {
    count=$1
    shift
    ab -q -d -S -c 20 -n "$count" "$@" http://127.0.0.1:8080/page >/tmp/report
}

nginx_finish() {
    kill "$server" && wait "$server" && grep "HTML transferred: *$(($1 * 4096)) " /tmp/report
}

# COUNT JOURNAL_MODE, and `bulk` for one transaction.
sqlite_prepare() {
    row="INSERT INTO t (body) SELECT printf('%0100d', 7)"
    if [ "$3" = bulk ]; then
        echo "$row FROM generate_series(1, $1);"
    else
        yes "$row;" | head -n "$1"
    fi >/tmp/script.sql
    sqlite3 /data/db "PRAGMA journal_mode = $2; CREATE TABLE t (id INTEGER PRIMARY KEY, body)" && sync
}

sqlite_run() {
    sqlite3 -bail -cmd 'PRAGMA synchronous = FULL' /data/db </tmp/script.sql && sync
}

sqlite_finish() {
    [ "$(sqlite3 /data/db 'SELECT count(*) FROM t')" = "$1" ] && rm /data/db && sync
}

# COUNT COMMAND...: each run must print `hello`.
repeat() {
    left=$1
    shift
    : >/tmp/report
    while [ $((left -= 1)) -ge 0 ]; do
        "$@" >>/tmp/report || return
    done
}

greeted() {
    [ "$(grep -c '^hello$' /tmp/report)" = "$1" ]
}

python3_prepare() { :; }
python3_run() { repeat "$1" python3 -c 'print("hello")'; }
python3_finish() { greeted "$1"; }

node_prepare() { :; }
node_run() { repeat "$1" node -e 'console.log("hello")'; }
node_finish() { greeted "$1"; }

# A runtime has no compiler, so it only starts, and says what it is.
java_prepare() { :; }
java_run() { repeat "$1" java --version; }
java_finish() { [ "$(grep -c '^openjdk 17' /tmp/report)" = "$1" ]; }

# COUNT: a program of so many files and a `main`.
make_prepare() {
    mkdir /data/project && cd /data/project || return
    for part in $(seq "$1"); do
        printf '#include <stdio.h>\n__attribute__((constructor)) static void part(void) { puts("hello"); }\n' >"part$part.c"
    done
    echo 'int main(void) { return 0; }' >main.c
    # shellcheck disable=SC2016
    echo 'main: $(patsubst %.c,%.o,$(wildcard *.c))' >Makefile
    sync
}

make_run() {
    make -s -j4 CFLAGS=-O2 && sync
}

make_finish() {
    ./main >/tmp/report && greeted "$1" && cd / && rm -r /data/project && sync
}

while read -r step; do
    if ! eval "$step" </dev/null >/tmp/log 2>&1; then
        cat /tmp/log /tmp/report /tmp/server >&2
        exit 1
    fi
    traps='' switches=''
    if [ -e /proc/tessera/counters ]; then
        { read -r _ traps && read -r _ switches; } </proc/tessera/counters
    fi
    echo "ok $traps $switches"
done
