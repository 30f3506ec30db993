# shellcheck shell=sh
# The launcher compiles the program first, which is the larger part of the work.
java -XX:TieredStopAtLevel=1 /tests/Work.java >out || fail "$(cat out)"
has out '^sum 799980000$' '^overflow caught$' '^null caught$' '^mapped 42$' '^socket 42$' '^child 42$'
