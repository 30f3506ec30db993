# shellcheck shell=sh
# Debian's sshd, as it is configured, for the host's ssh and scp. The host supplies the keys.
/usr/sbin/sshd -E "$PWD/log"
eventually grep -q 'listening on 0.0.0.0' log
serve
has log '^Accepted publickey for root from 10\.0\.2\.2 '
