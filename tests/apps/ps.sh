# shellcheck shell=sh
# What procps reads from /proc about processes in known states.
field() { ps -o "$1=" -p "$2" | xargs; }
is() { [ "$(field "$1" "$2")" = "$3" ]; }

setsid sleep 1001 &
sleeper=$!
eventually is stat $sleeper Ss
same 'the arguments' "$(field args $sleeper)" 'sleep 1001'
same 'the ids' "$(field ppid $sleeper) $(field sid $sleeper) $(field user $sleeper)" "$$ $sleeper root"
same 'the terminal' "$(field tty $sleeper)" '?'
same 'the process that pgrep finds' "$(pgrep -f 'sleep 1001')" $sleeper
[ "$(field rss $sleeper)" -gt 0 ] || fail 'no memory is resident'
[ "$(field vsz $sleeper)" -ge "$(field rss $sleeper)" ] || fail 'more is resident than is mapped'
renice -n 5 -p $sleeper
same 'the nice value' "$(field ni $sleeper)" 5
kill -STOP $sleeper
eventually is stat $sleeper TNs

sh -c 'sleep 1002 & exec sleep 1003' &
eventually pgrep -fx 'sleep 1003'
eventually pkill -fx 'sleep 1002'
has_zombie() { [ "$(ps -o state= --ppid $!)" = Z ]; }
eventually has_zombie

ps aux >all
has all '^USER +PID +%CPU +%MEM' '^root +1 ' 'sleep 1003$' '<defunct>$'
free -m >memory
has memory '^Mem: +(9[0-9]{2}|10[0-2][0-9]) +[0-9]+ +[1-9][0-9]* '
