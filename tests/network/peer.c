// The other end of tcp_calls.c. QEMU runs it on the host for each connection, as its standard input
// and output. The first byte says what to do.
#include <stdio.h>
#include <unistd.h>

int main(void) {
    static char buffer[1 << 16];
    long got, total = 0;
    alarm(30);
    if (read(0, buffer, 1) != 1)
        return 0;
    switch (buffer[0]) {
    case 'e': // Echoes.
        while ((got = read(0, buffer, sizeof buffer)) > 0)
            if (write(1, buffer, got) != got)
                return 1;
        break;
    case 'c': // Counts what comes, and says how much after the end.
        while ((got = read(0, buffer, sizeof buffer)) > 0)
            total += got;
        printf("%ld", total);
        break;
    case 'b': // Says goodbye and closes.
        printf("bye");
        break;
    case 's': // Reads nothing more.
        sleep(15);
    }
}
