#!/bin/sh
# Background jobs: statuses, signals, and many at once.
(exit 3) &
wait $! || echo "status $?"

for job in 1 2 3 4 5 6 7 8; do
    seq "$((job * 500))" | md5sum >"sum$job" &
done
wait
cat sum?

# Opened once and for all: SIGCHLD would interrupt an open that waits, and ash does not try again.
mkfifo ready go
exec 3<>ready 4<>go
{ echo >&3 && exec sleep 1000; } &
read -r _ <&3
{
    kill -KILL $!
    wait $! || echo "killed: $?"
} 2>/dev/null

{ read -r word <&4 && echo "continued with $word"; } &
kill -STOP $!
kill -CONT $!
echo this >&4
wait
