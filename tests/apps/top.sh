# shellcheck shell=sh
# top, on a terminal, sees a busy process and kills it.
sh -c 'while :; do :; done' &
busy=$!
top -b -n 2 -d 1 -p $busy | tail -n 8 >frame
has frame '^Tasks: +1 total, +1 running' '^MiB Mem : +(9[0-9]{2}|10[0-2][0-9])\.[0-9] total' \
    "^ *$busy root +20 +0 +[1-9][0-9]* +[1-9][0-9]* +[0-9]+ R +[1-9][0-9]+\.[0-9] "

on_terminal 'top -d 0.5'
shows 'load average: [0-9]'
shows " $busy root .* R .* sh "
printf 1 >&3
shows '%Cpu0 '
printf k >&3
shows 'PID to signal'
printf '%s\r' $busy >&3
shows "Send pid $busy signal"
printf '9\r' >&3
wait $busy || same 'the status of the busy process' $? 137
printf q >&3
wait $!
