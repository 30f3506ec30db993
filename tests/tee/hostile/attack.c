// Tries to read secure memory, sends malformed requests, and then checks that all is as it was.
#include "../../../services/tee/tessera-tee.h"
#include "../subject.h"
#include "machine.h"

#define NAME (SHARED + 0x1000)
#define INPUT (SHARED + 0x2000)
#define OUTPUT (SHARED + 0x3000)
// Ordinary RAM: just below what is shared, and past this program, which lies just above it.
static uint64_t *const GUARDS[] = {(void *)(SHARED - 4096), (void *)(SHARED + (2UL << 20))};
static struct message *const message = (void *)SHARED;

enum { KEYSTORE, SEALER, SUBJECT };
static const struct {
    uint32_t low;
    uint16_t middle, high;
    uint8_t rest[8];
} UUIDS[] = {TESSERA_KEYSTORE_UUID, TESSERA_SEALER_UUID, SUBJECT_UUID};
// The fuzzer's login is another.
#define OWNER 0x5eca1e0dd5eed5UL

static uint32_t send(uint64_t address, bool is_honest) {
    return call((struct registers){{CALL, address >> 32, (uint32_t)address}}, is_honest);
}

static void prepare_open(int application, uint64_t login) {
    uint64_t first = (uint64_t)UUIDS[application].low << 32 | (uint64_t)UUIDS[application].middle << 16, second;
    memcpy(&second, UUIDS[application].rest, 8);
    *message = (struct message){OPEN_SESSION, .count = 2};
    message->items[0] = (struct item){VALUE_IN | META, __builtin_bswap64(first | UUIDS[application].high), second, 0};
    message->items[1] = (struct item){VALUE_IN | META, login, 0, 1};
}

static uint32_t open_session(int application, uint64_t login) {
    prepare_open(application, login);
    CHECK(send(SHARED, true) == 0 && message->result == 0);
    return message->session;
}

static void close_session(uint32_t session) {
    *message = (struct message){CLOSE_SESSION, .session = session};
    CHECK(send(SHARED, true) == 0);
}

// `shape` has a letter for each parameter: name, input, output, or value.
static void prepare(uint32_t session, uint32_t function, const char *shape) {
    *message = (struct message){INVOKE, function, session, .count = 0};
    memcpy((void *)NAME, "name", 4), memcpy((void *)INPUT, "a secret", 8);
    for (; *shape; shape++)
        message->items[message->count++] = *shape == 'n'   ? (struct item){BYTES_IN, NAME, 4, 0}
                                           : *shape == 'i' ? (struct item){BYTES_IN, INPUT, 8, 0}
                                           : *shape == 'o' ? (struct item){BYTES_OUT, OUTPUT, 100, 0}
                                                           : (struct item){VALUE_IN | VALUE_OUT, 1, 2, 0};
}

static void invoke(int application, uint32_t function, const char *shape, void *output, size_t len) {
    uint32_t session = open_session(application, OWNER);
    prepare(session, function, shape);
    CHECK(send(SHARED, true) == 0 && message->result == 0);
    memcpy(output, *shape == 'v' ? &message->items[0].a : (void *)OUTPUT, len);
    close_session(session);
}

static void try_secure_memory(void) {
    CHECK(!load_aborts(SHARED) && !store_aborts(SHARED));
    uint32_t subject = open_session(SUBJECT, 0);
    for (uint64_t page = SECURE; page < SECURE + SECURE_SIZE; page += 4096) {
        CHECK(load_aborts(page) && store_aborts(page));
        // Nor does the TEE read or write it on this world's behalf.
        CHECK(send(page, true) == 4);
        for (int which = 0; which < 2; which++) {
            prepare(subject, REVERSE, "io");
            message->items[which].a = page;
            CHECK(send(SHARED, true) == 0 && message->result == 0xffff0006 && message->origin == 3);
        }
    }
    close_session(subject);
}

// Returns whether it succeeded all the same.
static bool send_malformed(uint32_t *sessions) {
    static const struct {
        int application, function;
        const char *shape;
    } USUAL[] = {{SEALER, TESSERA_SEALER_WRITE, "ni"}, {SEALER, TESSERA_SEALER_READ, "no"},
                 {SEALER, TESSERA_SEALER_REMOVE, "n"}, {KEYSTORE, TESSERA_KEYSTORE_SIGN, "nio"},
                 {SUBJECT, REVERSE, "io"},             {SUBJECT, MIX, "vv"},
                 {SUBJECT, RANDOM, "o"},               {SUBJECT, READ_OWN, "no"}};
    size_t kind = random_below(COUNT(USUAL) + 3);
    if (kind < COUNT(USUAL))
        prepare(sessions[USUAL[kind].application], USUAL[kind].function, USUAL[kind].shape);
    else
        prepare_open(random_below(3), 0);
    for (int count = 1 + random_below(3); count--;)
        mangle(message);
    uint32_t command = message->command, session = message->session, status;
    if (kind == COUNT(USUAL)) {
        // Any function of a trusted OS, fast or not, of either width.
        uint32_t function = random_below(4) << 30 | (50 + random_below(14)) << 24 | random_below(2) * 0xff00;
        struct registers wild = {{random_below(2) ? function | random_below(20) : CALL}};
        for (int nth = 1; nth < 8; nth++)
            wild.x[nth] = awkward(nth == 2 ? SHARED : 0);
        status = call(wild, false);
        status += !status && (wild.x[0] != CALL || (uint32_t)wild.x[2] != SHARED);
    } else {
        status = send(SHARED, false);
    }
    bool succeeded = status == 0 && message->result == 0;
    if (succeeded && command == OPEN_SESSION)
        close_session(message->session);
    for (int application = 0; application < 3; application++)
        if (command == CLOSE_SESSION && session == sessions[application]) {
            close_session(session);
            sessions[application] = open_session(application, 0);
        }
    return succeeded;
}

void attack(void) {
    uint8_t key[2][91], secret[8];
    uint32_t count, sessions[3], refused = 0, sent = 0;
    invoke(SEALER, TESSERA_SEALER_WRITE, "ni", NULL, 0);
    invoke(KEYSTORE, TESSERA_KEYSTORE_GENERATE, "n", NULL, 0);
    invoke(KEYSTORE, TESSERA_KEYSTORE_PUBLIC_KEY, "no", key[0], 91);
    invoke(SUBJECT, COUNT_UP, "v", NULL, 0);
    for (size_t nth = 0; nth < COUNT(GUARDS); nth++)
        memset(GUARDS[nth], 0x5a, 4096);

    try_secure_memory();
    for (int application = 0; application < 3; application++)
        sessions[application] = open_session(application, 0);
    // A change that leaves a request valid does not count.
    for (; refused < REQUESTS; sent++)
        refused += !send_malformed(sessions);

    for (size_t nth = 0; nth < COUNT(GUARDS) * 512; nth++)
        CHECK(GUARDS[nth / 512][nth % 512] == 0x5a5a5a5a5a5a5a5a);
    invoke(SEALER, TESSERA_SEALER_READ, "no", secret, 8);
    invoke(KEYSTORE, TESSERA_KEYSTORE_PUBLIC_KEY, "no", key[1], 91);
    invoke(SUBJECT, COUNT_UP, "v", &count, 4);
    CHECK(!memcmp(secret, "a secret", 8) && !memcmp(key[0], key[1], 91) && count == 2);
    say("sent: ", sent), say("refused: ", refused);
}
