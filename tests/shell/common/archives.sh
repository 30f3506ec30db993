#!/bin/sh
# A tree goes through tar and gzip and comes back with its data, links, modes, owners and times.
describe() {
    (
        cd "$1" || exit
        find . ! -type d -print0 | sort -z | xargs -0 stat -c '%n %F %a %u:%g %h %s'
        find . -type f -print0 | sort -z | xargs -0 md5sum
        stat -c '%n %a %Y' numbers deep/er
    )
}

mkdir -p tree/deep/er copy
seq 1 30000 >tree/numbers
echo secret >'tree/deep/a name'
: >tree/deep/er/empty
ln tree/numbers tree/deep/hard
ln -s ../numbers tree/deep/soft
chown 12:34 'tree/deep/a name'
chmod 600 'tree/deep/a name'
chmod 750 tree/deep/er
touch -d '2020-02-03 04:05:06' tree/numbers tree/deep/er

tar -C tree -cf - . | gzip | tee tree.tgz | gzip -d | tar -C copy -xf -
gzip -t tree.tgz
tar -tzf tree.tgz | sort
describe tree
describe copy | sed '/^deep/d'
gzip -9 <tree/numbers | gzip -d | md5sum
head -c 1000 tree.tgz | gzip -t 2>/dev/null || echo "a cut archive is refused"
