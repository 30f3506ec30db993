# shellcheck shell=sh
# The cases of tcp_calls.c.
await_address
subject
