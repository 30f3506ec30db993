# shellcheck shell=sh
# Two megabytes each way, with frames dropped.
subject 5001 >result &
eventually grep -q listening result
serve
wait $!
has result '^2000000 bytes each way$'
