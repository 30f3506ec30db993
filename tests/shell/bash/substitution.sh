#!/bin/bash
# Process substitution, coprocesses and the rest of what only bash has.
comm -12 <(seq 1 3 40 | sort) <(seq 1 5 40 | sort)
paste <(seq 3) <(seq 4 6)
# Opened by the shell itself, so that wc is its child and can be waited for.
exec 3> >(wc -l >count)
seq 5000 >&3
exec 3>&-
wait $!
cat count
mapfile -t lines < <(printf '%s\n' a 'b c' d)
echo "${#lines[@]} lines, the second is ${lines[1]}"
tr a-c A-C <<<"a here-string"

coproc UPPER { sed -u 's/.*/\U&/'; }
echo shout >&"${UPPER[1]}"
read -r answer <&"${UPPER[0]}"
echo "$answer"
read -r -t 0.05 _ <&"${UPPER[0]}" || echo "timed out: $?"
input=${UPPER[1]}
exec {input}>&-
wait

yes | head -n 1 | (cat && exit 5) || echo "statuses: ${PIPESTATUS[*]}"
(exit 6) &
wait $! || echo "job: $?"
