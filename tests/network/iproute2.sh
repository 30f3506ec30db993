# shellcheck shell=sh
# Debian's ip and ping.
shown() { ip "$@" | sed 's/ *$//'; }
refused() {
    reason=$1
    shift
    if "$@" >said 2>&1; then fail "$* succeeded"; fi
    has said "$reason"
}
eventually sh -c 'ip -6 address show scope site -tentative | grep -q fec0'

same links "$(ip -br link | xargs -n 4)" 'lo UNKNOWN 00:00:00:00:00:00 <LOOPBACK,UP,LOWER_UP>
eth0 UP 52:54:00:12:34:56 <BROADCAST,MULTICAST,UP,LOWER_UP>'
ip address add 10.0.2.16/24 dev eth0
ip address add 10.9.0.1/16 brd + dev eth0 label eth0:nine
ip address add 10.8.0.1 peer 10.8.0.2/32 dev eth0
ip address add fd00::1/64 dev eth0 nodad
refused 'exists|already' ip address add 10.9.0.1/16 dev eth0
same addresses "$(shown address show dev eth0 | grep -o 'inet.*')" \
    'inet 10.0.2.15/24 brd 10.0.2.255 scope global eth0
inet 10.9.0.1/16 brd 10.9.255.255 scope global eth0:nine
inet 10.8.0.1 peer 10.8.0.2/32 scope global eth0
inet 10.0.2.16/24 scope global secondary eth0
inet6 fd00::1/64 scope global nodad
inet6 fec0::5054:ff:fe12:3456/64 scope site dynamic mngtmpaddr
inet6 fe80::5054:ff:fe12:3456/64 scope link'

ip route add default via 10.0.2.2
ip route add 192.0.2.0/24 via 10.9.0.7 metric 20
ip route add 192.0.2.0/24 via 10.0.2.3 metric 10 mtu 1300
ip route add 192.0.2.128/25 dev eth0 src 10.0.2.16
ip route add prohibit 198.51.100.0/24
ip route replace default via 10.0.2.9
ip route add fd01::/48 via fd00::2
refused 'exists' ip route add default via 10.0.2.3
refused 'unreachable|invalid gateway' ip route add 203.0.113.0/24 via 172.16.0.1
refused 'No such process' ip route del 203.0.113.0/24
same routes "$(shown route)" 'default via 10.0.2.9 dev eth0
10.0.2.0/24 dev eth0 proto kernel scope link src 10.0.2.15
10.8.0.2 dev eth0 proto kernel scope link src 10.8.0.1
10.9.0.0/16 dev eth0 proto kernel scope link src 10.9.0.1
192.0.2.0/24 via 10.0.2.3 dev eth0 metric 10 mtu 1300
192.0.2.0/24 via 10.9.0.7 dev eth0 metric 20
192.0.2.128/25 dev eth0 scope link src 10.0.2.16
prohibit 198.51.100.0/24'
same 'IPv6 routes' "$(shown -6 route | sed 's/ expires [0-9]*sec//; s/ hoplimit 64//')" \
    'fd00::/64 dev eth0 proto kernel metric 256 pref medium
fd01::/48 via fd00::2 dev eth0 metric 1024 pref medium
fe80::/64 dev eth0 proto kernel metric 256 pref medium
fec0::/64 dev eth0 proto kernel metric 256 pref medium
default via fe80::2 dev eth0 proto ra metric 1024 pref medium'
for target in 192.0.2.1 192.0.2.200 10.0.2.16 fd01::9; do ip route get $target; done >ways
has ways '^192.0.2.1 via 10.0.2.3 dev eth0 src 10.0.2.15' '^192.0.2.200 dev eth0 src 10.0.2.16' \
    '^local 10.0.2.16 dev lo' '^fd01::9 .*via fd00::2 dev eth0 .*src fd00::1'
refused 'Permission denied' ip route get 198.51.100.1
ip route del 192.0.2.0/24 metric 10
ip route get 192.0.2.1 >ways
has ways 'via 10.9.0.7 dev eth0 src 10.9.0.1'

ip neigh add 10.9.0.7 lladdr 02:00:00:00:00:07 dev eth0
same neighbour "$(shown neigh show 10.9.0.7)" '10.9.0.7 dev eth0 lladdr 02:00:00:00:00:07 PERMANENT'
ip neigh del 10.9.0.7 dev eth0
same 'no neighbour' "$(shown neigh show nud permanent)" ''

# With raw sockets, and then with ICMP's own.
for range in '1 0' '0 0'; do
    echo "$range" >/proc/sys/net/ipv4/ping_group_range
    for target in 10.0.2.2 127.0.0.1 ::1 fec0::2 fe80::2%eth0 '-I eth0 10.0.2.2' '-s 3000 10.0.2.2'; do
        # shellcheck disable=SC2086
        ping -n -c 2 -i 0.01 -W 20 $target >said 2>warned
        has said ' 2 received' 'icmp_seq=2 ttl='
        same warnings "$(cat warned)" ''
    done
    refused 'message too long, mtu=1500' ping -n -c 1 -W 1 -M 'do' -s 1473 10.0.2.2
done
refused 'From 10.0.2.15 icmp_seq=1 Destination Host Unreachable' ping -n -c 1 -W 20 10.0.2.99

ip address del 10.0.2.16/24 dev eth0
same 'route from a lost address' "$(shown route show 192.0.2.128/25)" ''
ip link set eth0 down
ip link set eth0 name wan mtu 1280 txqueuelen 7
ip link show wan >said
has said '^2: wan: <BROADCAST,MULTICAST> mtu 1280 .*state DOWN .*qlen 7'
same 'while down' "$(shown route show dev wan)$(shown -6 address show dev wan)" ''
same sysfs "$(cd /sys/class/net && echo *)" 'lo wan'
