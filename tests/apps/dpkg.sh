# shellcheck shell=sh
# Builds a package, and installs, upgrades and purges it.
build() {
    mkdir -p tree/DEBIAN tree/usr/bin tree/etc
    printf '%s\n' 'Package: greeter' "Version: $1" 'Architecture: all' 'Depends: libc6 (>= 2.36)' \
        'Maintainer: A <a@localhost>' 'Description: a test' >tree/DEBIAN/control
    printf '#!/bin/sh\necho "$*" >>/tmp/work/configured\n' >tree/DEBIAN/postinst
    printf '#!/bin/sh\necho hello %s\n' "$1" >tree/usr/bin/greet
    chmod 755 tree/DEBIAN/postinst tree/usr/bin/greet
    ln -sf greet tree/usr/bin/hello
    echo "version $1" >tree/etc/greeter
    echo /etc/greeter >tree/DEBIAN/conffiles
    dpkg-deb -z1 --build tree "greeter$1.deb"
}

build 1
dpkg -i greeter1.deb
same 'the program' "$(hello)" 'hello 1'
echo edited >/etc/greeter
build 2
dpkg --force-confold -i greeter2.deb
same 'the upgrade' "$(hello) $(cat /etc/greeter)" 'hello 2 edited'
same 'the calls of the script' "$(xargs <configured)" 'configure configure 1'
dpkg --status greeter >status
has status '^Status: install ok installed$' '^Version: 2$'
dpkg --purge greeter
same 'what is left' "$(find /etc /usr/bin -name 'greet*')" ''
