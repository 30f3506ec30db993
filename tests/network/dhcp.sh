# shellcheck shell=sh
# The link has a lease, gets it again after being down, and keeps what is set by hand.
addresses() { ip -o -4 address show dev eth0 | awk '{ print $4 }' | xargs; }
same lease "$(addresses)" 10.0.2.15/24
has /proc/net/pnp '^#PROTO: DHCP$' '^bootserver 10.0.2.2$'

ip link set eth0 down
same 'while down' "$(addresses)$(ip route)" ''
ip link set eth0 up
await_address
ping -c 1 -W 20 10.0.2.2

ip address flush dev eth0
ip address add 10.0.2.77/24 dev eth0
ip link set eth0 down
ip link set eth0 up
# By the time that this is answered, so would a request for a lease have been.
ping -c 3 -i 0.1 -W 20 10.0.2.2
same 'by hand' "$(addresses)" 10.0.2.77/24
same pnp "$(cat /proc/net/pnp)" '#MANUAL'
