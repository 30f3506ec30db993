// The language in which the tables describe calls. Unless a shape is exact, it now and then gives
// an edge value or a bad pointer in place of what it describes.
#pragma once
#include "fuzz.h"

// Those that are newer than the C library.
#define SYS_fchmodat2 452
#define SYS_futex_wake 454
#define SYS_futex_wait 455
#define SYS_futex_requeue 456
#define SYS_mseal 462

typedef long maker(struct worker *, const struct shape *);
maker make_exact, make_one_of, make_bits, make_range, make_wild, make_either, make_optional, make_sum, make_narrow,
    make_pooled, make_string, make_path, make_buffer, make_length, make_record, make_array,
    make_address, make_pid, make_word;

#define LIST(maker, type, ...)                                                                     \
    .make = maker, .parts = (const type[]){__VA_ARGS__}, .count = LENGTH(((type[]){__VA_ARGS__}))
// Those that nest end with an empty one, so that each is spelt once.
#define SHAPES(maker, ...) .make = maker, .parts = (const struct shape[]){__VA_ARGS__, {0}}

#define EXACT(...) {LIST(make_exact, long, __VA_ARGS__)}
#define ONE_OF(...) {LIST(make_one_of, long, __VA_ARGS__)}
#define BITS(...) {LIST(make_bits, long, __VA_ARGS__)}
#define STRING(...) {LIST(make_string, char *const, __VA_ARGS__)}
#define EITHER(...) {SHAPES(make_either, __VA_ARGS__)}
#define SUM(...) {SHAPES(make_sum, __VA_ARGS__)}
// Pointers to fields in a row, with no padding, and to at most `most` such records.
#define RECORD(...) {SHAPES(make_record, __VA_ARGS__)}
#define ARRAY(most, ...) {SHAPES(make_array, __VA_ARGS__), .limit = most}
#define I8(...) {SHAPES(make_narrow, __VA_ARGS__), .width = 1}
#define I16(...) {SHAPES(make_narrow, __VA_ARGS__), .width = 2}
#define I32(...) {SHAPES(make_narrow, __VA_ARGS__), .width = 4}
// A field of so many zeros.
#define PAD(bytes) {.width = bytes}
#define UP_TO(most) {.make = make_range, .limit = most}
#define WILD {.make = make_wild}
#define POOLED(pool) {.make = make_pooled, .limit = pool}
// A pointer to at least so many bytes of noise.
#define SIZED(bytes) {.make = make_buffer, .limit = bytes}
#define BUFFER SIZED(0)
#define LAST_LENGTH {.make = make_length}
#define PATH {.make = make_path}
// A page of the playground.
#define ADDRESS {.make = make_address}
// A worker, or an id that nothing has. Never the supervisor, process 1, or -1.
#define PID {.make = make_pid}
// A pointer to one of a few words that threads share.
#define WORD {.make = make_word}

#define ZERO ONE_OF(0)
#define NOTHING EXACT(0)
#define OPTIONAL(...) {SHAPES(make_optional, __VA_ARGS__)}
#define OUTPUT SIZED(512)
#define BYTES BUFFER, LAST_LENGTH
#define VECTOR ARRAY(4, BYTES), LAST_LENGTH
#define FD POOLED(NO_POOL)
#define FOLDER EITHER(EXACT(AT_FDCWD), EXACT(AT_FDCWD), POOLED(FOLDERS))
#define MODE ONE_OF(0777, 0777, 0755, 0666, 0644, 0600, 0, 01777, 02775, 06755)
#define ID ONE_OF(0, 0, 0, 1, 1000, -1)
#define SIZE EITHER(UP_TO(64), UP_TO(20000), ONE_OF(0, PAGE, 2 * PAGE, 16 * PAGE))
#define PAGES ONE_OF(PAGE, PAGE, 2 * PAGE, 3 * PAGE, 8 * PAGE, 32 * PAGE, 100, 0)
#define SIGNAL                                                                                     \
    ONE_OF(0, SIGUSR1, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD, SIGCONT, SIGIO, SIGPIPE, SIGHUP,        \
           SIGTERM, SIGTSTP, SIGWINCH, SIGTRAP, 34, 34, 35, 35, 64, 64)
#define SIGNALS RECORD(BITS(1 << 9, 1 << 11, 1 << 13, 1 << 16, 1L << 33, 1L << 34, 1L << 63))
#define MASK OPTIONAL(SIGNALS), ONE_OF(8)
// Seconds and their fraction: so short that waiting for it costs little.
#define SOON ONE_OF(0), ONE_OF(0, 0, 0, 1, 1000, 50000)
#define TIMEOUT RECORD(SOON)
// An interval and a first expiry, for which `unit` is a millisecond.
#define TIMER_SETTING(unit) RECORD(ONE_OF(0, 0, 1), ONE_OF(0, 0, 50 * unit), ZERO, UP_TO(9 * unit))
#define CLOCK ONE_OF(0, 0, 1, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, -2, -6, -7, -8)
#define SIGNAL_EVENT RECORD(WILD, I32(SIGNAL), I32(ONE_OF(0, 0, 1, 2, 4)), I32(PID), PAD(44))

// A weight of 10 is usual.
#define ROW(call, how_often) .name = #call, .number = SYS_##call, .weight = how_often
#define CALL(call, weight, ...) {ROW(call, weight), .arguments = {__VA_ARGS__}}
// It returns something for the pool, or stores it in its last buffer.
#define RETURNS(pool, call, weight, ...) {ROW(call, weight), .arguments = {__VA_ARGS__}, .returns = pool}
#define STORES(pool, call, weight, ...) {ROW(call, weight), .arguments = {__VA_ARGS__}, .stores = pool}
#define SPECIAL(how, call, weight, ...) {ROW(call, weight), .arguments = {__VA_ARGS__}, .make = how}
