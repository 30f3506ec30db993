# shellcheck shell=sh
# BusyBox's tools show and change the link's addresses, routes and neighbours.
own6=fec0::5054:ff:fe12:3456
eventually sh -c "ip -6 address | grep $own6 | grep -qv tentative"
ip address >shown
has shown '^1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536' \
    '^2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500' 'link/ether 52:54:00:12:34:56' \
    'inet 10.0.2.15/24 brd 10.0.2.255 scope global eth0' "inet6 $own6/64 scope site dynamic" \
    'inet6 fe80::5054:ff:fe12:3456/64 scope link'
same routes "$(ip route | xargs)" '10.0.2.0/24 dev eth0 scope link src 10.0.2.15'
ip -6 route >shown
has shown '^fe80::/64 dev eth0 +metric 256' '^fec0::/64 dev eth0' '^default via fe80::2 dev eth0'
same sysfs "$(cd /sys/class/net/eth0 && cat address mtu carrier flags type ifindex | xargs)" \
    '52:54:00:12:34:56 1500 1 0x1003 1 2'

for target in 10.0.2.2 127.0.0.1 10.0.2.15 ::1 fec0::2 fe80::2%eth0 $own6; do
    ping -c 1 -W 20 "$target" >shown
    has shown '1 packets received'
done
ping -c 1 -W 20 -s 5000 10.0.2.2 >shown
has shown '^5008 bytes from 10.0.2.2'
ip neigh >shown
has shown '^10.0.2.2 dev eth0 lladdr 52:55:0a:00:02:02' '^fe80::2 dev eth0 lladdr .* router'
has /proc/net/arp '^10.0.2.2         0x1         0x2         52:55:0a:00:02:02     \*        eth0$'
has /proc/net/if_inet6 '^fe80000000000000505400fffe123456 02 40 20 80     eth0$'
[ "$(cat /sys/class/net/eth0/statistics/tx_bytes)" -gt 5000 ] || fail "sent bytes are not counted"

ifconfig eth0:1 192.168.7.1 netmask 255.255.255.128
ifconfig eth0 add fd00::1/64
ifconfig eth0 mtu 1400
route add default gw 10.0.2.2
route add -net 172.16.0.0/12 gw 192.168.7.2 metric 5
route add -host 172.16.0.9 dev eth0
route -A inet6 add fd01::/48 gw fd00::2
arp -s 192.168.7.2 02:00:00:00:00:09
ifconfig >shown
has shown 'inet addr:192.168.7.1  Bcast:192.168.7.127  Mask:255.255.255.128' \
    'inet6 addr: fd00::1/64 Scope:Global' 'UP BROADCAST RUNNING MULTICAST  MTU:1400'
same table "$(route -n | tail -n +3 | tr -s ' ')" '0.0.0.0 10.0.2.2 0.0.0.0 UG 0 0 0 eth0
10.0.2.0 0.0.0.0 255.255.255.0 U 0 0 0 eth0
172.16.0.0 192.168.7.2 255.240.0.0 UG 5 0 0 eth0
172.16.0.9 0.0.0.0 255.255.255.255 UH 0 0 0 eth0
192.168.7.0 0.0.0.0 255.255.255.128 U 0 0 0 eth0'
route -A inet6 -n >shown
has shown '^fd01::/48 +fd00::2 +UG '
same way "$(ip route get 172.17.1.1 | xargs)" '172.17.1.1 via 192.168.7.2 dev eth0 src 192.168.7.1'
arp -n >shown
has shown '192.168.7.2. at 02:00:00:00:00:09 .ether. PERM on eth0'
route del -host 172.16.0.9
route del default
ifconfig eth0:1 down
ifconfig eth0 del fd00::1/64
same left "$(ip -o address show dev eth0 | grep -c 'inet.* \(192\|fd00\)' || true)" 0
