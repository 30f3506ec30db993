# shellcheck shell=sh
# The cases of ip_calls.c.
eventually sh -c 'ip -6 address | grep fec0 | grep -qv tentative'
subject
