# shellcheck shell=sh
# Debian's Redis, for the host's redis-benchmark and redis-cli.
redis-server --protected-mode no --save '' >log &
eventually grep -q 'Ready to accept' log
serve
same "the counter" "$(redis-cli get counter:__rand_int__)" 19000
