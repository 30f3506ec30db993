#!/bin/sh
# Usage: run.sh ash|bash [NAME...]
# Runs scripts, each in an empty directory, between the lines `=== NAME` and `=== status N`.
# Those in common/ are for both shells, and those in bash/ for Debian's programs alone.
here=$(cd "$(dirname "$0")" && pwd)
shell=$1
shift
export LC_ALL=C TZ=UTC
umask 022

if [ $# -eq 0 ]; then
    for script in "$here"/common/*.sh "$here/$shell"/*.sh; do
        if [ -f "$script" ]; then set -- "$@" "$(basename "$script" .sh)"; fi
    done
fi

result=0
for name; do
    script=$here/common/$name.sh
    [ -f "$script" ] || script=$here/$shell/$name.sh
    directory=$(mktemp -d)
    echo "=== $name"
    (cd "$directory" && exec "$shell" -eu "$script") </dev/null 2>&1
    status=$?
    echo "=== status $status"
    [ $status -eq 0 ] || result=1
    rm -rf "$directory"
done
exit $result
