#!/bin/sh
# Usage: run.sh LIST
# Runs stress-ng for each line `NAME ARGUMENT...`, between the lines `=== begin NAME` and `=== status N`.
while read -r name arguments; do
    echo "=== begin $name"
    mkdir "/tmp/$name"
    # shellcheck disable=SC2086 # The arguments are words.
    (cd "/tmp/$name" && exec setsid /usr/bin/stress-ng $arguments) </dev/null 2>&1
    status=$?
    # Whatever it left behind must not disturb the next.
    kill -KILL -1 2>/dev/null
    rm -rf "/tmp/$name"
    echo "=== status $status"
done <"$1"
