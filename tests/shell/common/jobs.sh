#!/bin/sh
# Background jobs: statuses, signals, and many at once.
(exit 3) &
wait $! || echo "status $?"

for job in 1 2 3 4 5 6 7 8; do
    seq "$((job * 500))" | md5sum >"sum$job" &
done
wait
cat sum?

mkfifo ready go
{ echo >ready && exec sleep 1000; } &
read -r _ <ready
kill -KILL $!
{ wait $! || echo "killed: $?"; } 2>/dev/null

{ read -r word <go && echo "continued with $word"; } &
kill -STOP $!
kill -CONT $!
echo this >go
wait
