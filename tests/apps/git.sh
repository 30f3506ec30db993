# shellcheck shell=sh
# Branches, a merge, packs, and a clone and a push through git's own protocol.
export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@localhost GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@localhost
git init -q -b main first
cd first || exit
for n in $(seq 20); do seq "$n" 500 >"file$n"; done
ln -s file1 link
git add .
git commit -qm 'Add the files'
git checkout -qb side
sed -i 's/^100$/hundred/' file1
git commit -qam 'Spell a hundred'
git checkout -q main
sed -i 's/^400$/four hundred/' file1
git commit -qam 'Spell four hundred'
git merge -q --no-edit side
same 'the merge' "$(grep -c hundred link)" 2
git gc -q
git fsck --strict

git clone -q "file://$PWD" ../second
cd ../second || exit
same 'the clone' "$(git rev-list --count HEAD) $(cat file* | sha1sum)" "4 $(cat ../first/file* | sha1sum)"
chmod +x file2
git mv file3 moved
same 'the status' "$(git status --short | xargs)" 'M file2 R file3 -> moved'
git commit -qam 'Move a file'
git push -q origin HEAD:pushed
same 'the push' "$(git -C ../first rev-parse pushed)" "$(git rev-parse HEAD)"
