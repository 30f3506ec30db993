# shellcheck shell=sh
# Two guests share a second link, which drops frames. The second is Linux, which unlike QEMU has
# selective acknowledgements and shifted windows. It calls over IPv4 and then over IPv6.
card=$(grep '^02:00:00:00:00:0' /sys/class/net/*/address)
link=$(echo "$card" | cut -d/ -f5)
side=${card##*0}
ip link set "$link" up
ip address add "192.168.0.$side/24" dev "$link"
ip address add "fd00::$side/64" dev "$link"
eventually sh -c '! ip address | grep -q tentative'
if [ "$side" = 1 ]; then
    subject 5004 >v4 &
    subject 5006 >v6 &
    eventually grep -q listening v4
    eventually grep -q listening v6
    serve
    wait
else
    subject 5004 ::ffff:192.168.0.1 8000000 >v4
    subject 5006 fd00::1 8000000 >v6
fi
has v4 '^8000000 bytes each way$'
has v6 '^8000000 bytes each way$'
