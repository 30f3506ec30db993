# shellcheck shell=sh
# Forwards between two links, behind each of which the host plays one machine.
for side in 1 2; do
    link=$(grep -l "02:00:00:00:0$side:01" /sys/class/net/*/address | cut -d/ -f5)
    ip link set "$link" up
    ip address add "192.168.$side.1/24" dev "$link"
    ip address add "fd0$side::1/64" dev "$link"
done
ip link set "$link" mtu 1400
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
eventually sh -c '! ip address | grep -q tentative'
subject "$link" >echoed &
eventually grep -q listening echoed
serve
kill $!
