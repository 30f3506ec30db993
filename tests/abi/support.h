// Fixtures that cases of several subjects share.
#pragma once
#include "harness.h"
#include <pthread.h>
#include <sched.h>
#include <time.h>

enum { PAGE = 4096, USER = 4242, OTHER_USER = 4243 };
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define MILLISECOND 1000000L
#define KERNEL_ADDRESS 0xffffffff80000000UL

struct pipe {
    int read, write;
};
struct pipe make_pipe(void);
// One byte through a pipe, to order two processes or threads.
void post(struct pipe pipe);
void await(struct pipe pipe);

void put(int fd, const char *text);
// What one read gives, in a buffer that the next call reuses.
const char *take(int fd);
// Creates or replaces a file, and returns a read-write descriptor at offset 0.
int make_file(const char *path, const char *text);
// A whole file, in a buffer that the next call reuses.
const char *contents(const char *path);
// The number that follows `name` in a file.
long field(const char *path, const char *name);
// Writes `text` to a file that exists, and returns what `write` does.
long write_setting(const char *path, const char *text);
struct stat stat_of(const char *path);

char *map_anonymous(size_t pages, int sharing);
// A page that is known not to be mapped, with mapped neighbours so that it stays so.
char *unmapped_page(void);
// The signal that a load or a store gives in a child, or 0.
int load_signal(const volatile char *address);
int store_signal(volatile char *address);

// How often `count_signal` has run, and what it last saw.
extern volatile sig_atomic_t signal_count;
extern siginfo_t last_signal;
void count_signal(int signal, siginfo_t *info, void *context);
void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
sigset_t only(int signal);
void block(int signal);
void unblock(int signal);
// SIGALRM, again and again: one of them is sure to find a call blocked. 0 stops it.
void tick_every(long microseconds);

// Drops root for good.
void become(uid_t user);
long now(clockid_t clock);
pthread_t start_thread(void *(*body)(void *), void *argument);
void *join(pthread_t thread);
// The nth of the cores that this process may use, counted round and round.
void pin_to_core(unsigned nth);
__attribute__((noreturn)) void wait_to_be_killed(void);
__attribute__((noreturn)) void exec_program(const char *name);
