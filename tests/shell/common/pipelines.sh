#!/bin/sh
# Pipelines: long ones, large ones, and ones whose reader leaves early.
seq 1 2000 | grep 7 | sed 's/7/seven/g' | tr '[:lower:]' '[:upper:]' | cut -c1-6 | uniq | tail -n 3
seq 1 40000 | cat | cat | tee copy | md5sum
wc -l -c <copy
dd if=/dev/zero bs=65536 count=32 2>/dev/null | sha256sum
yes | head -n 2
{ yes || echo "writer ended with $?" >status; } | head -n 1
cat status
false | true
true | false || echo "the last command decides: $?"
seq 3 | while read -r number; do echo "line $number: $(seq "$number" | wc -l)"; done
mkfifo fifo
seq 1000 >fifo &
tail -n 1 fifo
wait
