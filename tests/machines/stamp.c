// In a Linux guest: sends the dashboard the time, twenty times, and prints each status that follows.
#include <err.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

int main(void) {
    struct sockaddr_vm address = {AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = 1};
    int channel = socket(AF_VSOCK, SOCK_STREAM, 0);
    if (connect(channel, (struct sockaddr *)&address, sizeof address))
        err(1, "cannot connect");
    FILE *answers = fdopen(channel, "r");
    for (int turn = 0; turn < 20; turn++) {
        char line[200] = "stamp 0000000000000000\n";
        unsigned long ticks, hertz;
        usleep(3000);
        __asm__ volatile("mrs %1, cntfrq_el0; isb; mrs %0, cntvct_el0" : "=r"(ticks), "=r"(hertz));
        unsigned long nanos = (unsigned __int128)ticks * 1000000000 / hertz;
        for (char *at = line + 21; nanos; nanos /= 10)
            *at-- = '0' + nanos % 10;
        if (write(channel, line, 23) != 23 || write(channel, "status\n", 7) != 7 || !fgets(line, sizeof line, answers))
            err(1, "cannot talk to the dashboard");
        fputs(line, stdout);
    }
}
