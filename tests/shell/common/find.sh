#!/bin/sh
# Walking, copying, moving and removing a tree.
mkdir -p top/a/1 top/a/2 top/b/1 top/b/2 top/empty
for directory in top/*/?; do
    for name in one.c two.c three.h; do echo "$directory/$name" >"$directory/$name"; done
done
seq 1000 >top/b/large
ln -s a top/link
ln -s nowhere top/dangling
chmod 755 top/a/1/one.c
touch -d '2001-01-01 00:00:00' top/b/2/two.c

find top -name '*.c' | sort
find top -type l | sort
find top -type f -size +2k
find top -type f -perm -100
find top -type f -mtime +365
find top/link/ -name three.h -exec cat {} + | sort
grep -rl b/1 top/a top/b | sort
cp -a top other
mv other/a other/b/moved
find other -name '*.h' -exec rm {} +
find other | sort
rm -r top other
find .
