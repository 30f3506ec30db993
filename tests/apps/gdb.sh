# shellcheck shell=sh
# Stops at a breakpoint in a thread, looks around, steps, and changes the program's result.
gdb -nx -batch -ex 'break scale' -ex run -ex backtrace -ex 'info threads' -ex next -ex 'print product' \
    -ex 'set variable product = 50' -ex finish -ex 'print twice(21)' -ex continue subject >log 2>&1 || fail "$(cat log)"
has log 'hit Breakpoint 1, scale \(value=6, factor=7\)' '^#1 .* in work ' '^  1 +Thread .*"subject"' \
    '^[$]1 = 42$' '^Value returned is [$]2 = 50$' '^[$]3 = 42$' '^result 50$' 'exited normally'
