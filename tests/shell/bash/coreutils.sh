#!/bin/bash
# GNU programs that reach for less usual calls.
seq 20000 >numbers
sort -r -S 64K -T . --parallel=2 numbers | sha1sum
split -n 3 numbers part.
cat part.* | cksum
tac numbers | sed -n 1p
truncate -s 10M sparse
echo end >>sparse
cp --sparse=always sparse copy
stat -c '%n %s' copy
tail -c 4 copy
install -D -m 4750 -o 5 -g 6 numbers a/b/installed
stat -c '%A %u %g' a/b/installed
ln -sr a/b/installed a/link
realpath --relative-to=. a/link
touch -h -d @1000000000 a/link a/b/installed
ls -ln --time-style=long-iso a/link a/b/installed
sed -i '3,$d' numbers
od -An -tx1 numbers
seq 8 | xargs -P 4 -n 1 expr 10 '*' | sort -n | paste -sd,
timeout 0.05 sleep 1000 || echo "timeout: $?"
env -i A=1 nice -n 3 env
id -un
