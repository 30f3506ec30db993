// A normal world with no operating system, on QEMU's virt. Its MMU is off.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// These are those of tests/systems/tee.toml.
#define SECURE 0x0e100000UL
#define SECURE_SIZE (5UL << 20)
#define SHARED 0x40100000UL
#define SHARED_SIZE (1UL << 20)

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

struct registers {
    uint64_t x[8];
};
void smc(struct registers *);
// Whether a load, or a store, ends in an abort.
bool load_aborts(uint64_t address);
bool store_aborts(uint64_t address);
void say(const char *text, uint64_t number);
__attribute__((noreturn)) void fail(const char *condition, int line);
uint64_t random_below(uint64_t limit);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
void attack(void);

// OP-TEE's protocol.
enum { CALL = 0x32000004, RESUME = 0x32000003 };
enum { OPEN_SESSION, INVOKE, CLOSE_SESSION };
enum { VALUE_IN = 1, VALUE_OUT, BYTES_IN = 9, BYTES_OUT, META = 0x100 };
struct item {
    uint64_t kind, a, b, c;
};
struct message {
    uint32_t command, function, session, cancellation, padding, result, origin, count;
    struct item items[8];
};
// A word that is likely to be wrong in an interesting way.
uint64_t awkward(uint64_t usual);
void mangle(struct message *);
// Makes a call, and serves its requests until it ends. Returns its status.
uint32_t call(struct registers, bool is_honest);
