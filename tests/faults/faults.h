// Work that goes on while services fail. Its host is xtask/src/test/faults.
#pragma once
#include "../abi/sockets.h"
#include "../drivers/storage/fixtures.h"

// A kind of work, which has a process of its own. It fails the run if it sees what no restart explains.
struct work {
    const char *name;
    // `service` is the first that it depends on, and `disk` may be NULL.
    void (*begin)(const char *service, struct disk *disk);
    // One exchange. False if a restart cut it short.
    bool (*step)(long n);
    // Closes everything, after the exchanges below `n`.
    void (*end)(long n);
};
extern const struct work sockets_work, link_work, pty_work, console_work, files_work, sectors_work;

// The domain that has a service, such as `drivers+net`. NULL on Linux.
const char *domain_of(const char *service);
// On Linux, which shows what the cases would see undisturbed, this does nothing and returns false.
bool restart(const char *service);
// When its last fault was detected.
long end_of(const char *domain);
// Gives a service's fuse a command; see tests/services/src/sabotage.rs. Returns what `write` does.
long strike(const char *service, const char *way, long microseconds);
void await_sleep(pid_t pid);

enum waiting { BY_CALLING, BY_POLL, BY_EPOLL, WAYS_OF_WAITING };
// Waits until `fd` is readable, with no error. `set` is an epoll set that holds it.
void await_input(enum waiting how, int fd, int set);
int set_of(int fd);

// A process that accepts for ever, and echoes one read on each connection.
pid_t start_server(int listener, enum waiting how);
// Returns whether `text` came back; if not, errno says why.
bool is_echoed(struct address address, const char *text);

struct pty {
    int master, slave;
    char path[32];
};
// It takes lines, and neither echoes nor maps output.
struct pty open_pty(void);
// A process that leads a session on it, and writes back each line that it reads.
pid_t start_parrot(struct pty pty, enum waiting how);
int count_ptys(void);
