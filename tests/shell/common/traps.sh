#!/bin/sh
# Traps, ignored signals, and deaths by signal.
trap 'echo leaving' EXIT
trap 'echo caught USR1' USR1
kill -USR1 $$
echo after

trap '' HUP
sh -c 'kill -HUP $$; echo "HUP is still ignored after exec"'
{ sh -c 'kill -TERM $$' || echo "terminated: $?"; } 2>/dev/null
{ sh -c 'ulimit -c 0; kill -SEGV $$' || echo "crashed: $?"; } 2>/dev/null
(trap 'echo subshell leaving' EXIT && exit 4) || echo "subshell: $?"
