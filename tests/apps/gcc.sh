# shellcheck shell=sh
# make -j4 builds a program, an archive and a shared library, and then only what has changed.
for n in 1 2 3 4; do echo "int part$n(int x) { return x * $n; }" >"part$n.c"; done
cat >main.c <<'END'
#include <stdio.h>
int part1(int), part2(int), part3(int), part4(int);
int main(void) { printf("%d\n", part1(1) + part2(10) + part3(100) + part4(1000)); }
END
cat >Makefile <<'END'
CFLAGS = -O2 -fPIC
program: main.o libfirst.a libsecond.so ; $(CC) -o $@ main.o -L. -lfirst -lsecond -Wl,-rpath,'$$ORIGIN'
libfirst.a: part1.o part2.o ; $(AR) rcs $@ $^
libsecond.so: part3.o part4.o ; $(CC) -shared -o $@ $^
END
make -j4
same 'the result' "$(./program)" 4321
make --question

sed -i 's/\* 2/* 7/' part2.c
make -j4 >log
same 'the files compiled again' "$(grep -c -e ' -c ' log)" 1
same 'the new result' "$(./program)" 4371
