# shellcheck shell=sh
# The link serves again after its driver, or net, has faulted: see tests/systems/brittle-net.toml.
for _ in 1 2 3; do
    ip address add 192.168.7.1/24 dev eth0
    cat /dev/rtc0 2>said || true
    has said 'Input/output error'
    eventually ping -c 1 -W 1 10.0.2.2
    same 'what was set by hand' "$(ip address | grep -c 192.168.7.1)" 1

    if echo 1 >/proc/sys/net/ipv4/ip_forward; then fail "net did not fault"; fi
    await_address
    same 'what net forgot' "$(ip address | grep -c 192.168.7.1 || true)" 0
    ping -c 1 -W 20 10.0.2.2
done
