// In a Linux guest: `channel PORT` joins its standard streams to a channel. With a NUMBER of lines as well, it ends
// once it has received so many; and otherwise at the end of its input.
#include <err.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

static long number(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1)
        errx(2, "usage: channel PORT [NUMBER]");
    return value;
}

int main(int argc, char **argv) {
    struct sockaddr_vm address = {AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = number(argc == 2 || argc == 3 ? argv[1] : "")};
    long lines = argc == 3 ? number(argv[2]) : -1;
    int channel = socket(AF_VSOCK, SOCK_STREAM, 0);
    if (channel < 0 || connect(channel, (struct sockaddr *)&address, sizeof address))
        err(1, "cannot reach port %s", argv[1]);

    // It goes on receiving while the channel is full, or two of these could wait for each other.
    char out[4096], in[4096];
    ssize_t sent = 0, len = 0;
    int has_input = 1;
    while (sent < len || (lines < 0 ? has_input : lines > 0)) {
        struct pollfd ends[] = {{has_input && sent == len ? 0 : -1, POLLIN}, {channel, (lines ? POLLIN : 0) | (sent < len ? POLLOUT : 0)}};
        if (poll(ends, 2, -1) < 0)
            err(1, "cannot poll");
        if (ends[0].revents) {
            sent = 0, len = read(0, out, sizeof out), has_input = len > 0;
            if (len < 0)
                err(1, "cannot read");
        }
        if (ends[1].revents & POLLOUT) {
            ssize_t more = send(channel, out + sent, len - sent, MSG_DONTWAIT);
            sent += more > 0 ? more : 0;
        }
        if (ends[1].revents & ~POLLOUT) {
            ssize_t count = read(channel, in, sizeof in);
            if (count <= 0)
                errx(1, "another has taken the channel");
            for (ssize_t at = 0; at < count; at++)
                lines -= lines > 0 && in[at] == '\n';
            if (write(1, in, count) != count)
                err(1, "cannot write");
        }
    }
}
