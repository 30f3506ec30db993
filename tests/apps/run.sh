#!/bin/sh
# Usage: run.sh NAME
# Runs NAME.sh in an empty directory, with the checks below. The first command that fails ends it.
set -eu
exec 4<&0 </dev/null 2>&1

fail() {
    echo "FAILED: $*"
    exit 1
}

# same WHAT ACTUAL EXPECTED
same() {
    [ "$2" = "$3" ] || fail "$1 is '$2', not '$3'"
    echo "ok: $1"
}

# has FILE PATTERN...
has() {
    file=$1
    shift
    for pattern; do
        grep -Eq -e "$pattern" "$file" || fail "$file lacks /$pattern/: $(tail -n 40 "$file")"
        echo "ok: $pattern"
    done
}

# Runs a command until it succeeds, for about a minute.
eventually() {
    for _ in $(seq 200); do
        if "$@"; then return; fi
        sleep 0.3
    done
    if [ -f screen ]; then tail -c 2000 screen; fi
    fail "never: $*"
}

# Starts a command on a terminal of 24 by 80. Descriptor 3 types, and the file `screen` gets the output.
on_terminal() {
    mkfifo keys
    : >screen
    TERM=xterm script --quiet --return --command "stty rows 24 cols 80; exec $1" /dev/null <keys >screen &
    exec 3>keys
}

shows() {
    eventually grep -Eq -e "$1" screen
    echo "ok: $1"
}

await_address() {
    eventually sh -c 'ip -4 address | grep -q 10.0.2.15'
}

# Lets the host's side of a case in tests/network run, and returns once it has.
serve() {
    await_address
    echo "=== serving"
    read -r _ <&4 || true
}

mkdir /tmp/work
cd /tmp/work
# shellcheck source=/dev/null
. "/tests/$1.sh"
echo "=== passed"
