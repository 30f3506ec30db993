# shellcheck shell=sh
# A static program whose C library makes other calls than glibc does.
subject >out
has out '^threads 400000$' '^cancelled 1$' '^owner died 1$' '^timer 1$' '^grown 1$' '^spawned 42$' '^ids 1000$'
