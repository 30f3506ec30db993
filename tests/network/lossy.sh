# shellcheck shell=sh
# Two hundred megabytes each way, with frames dropped.
subject 5001 >result &
eventually grep -q listening result
serve
wait $!
has result '^200000000 bytes each way$'
