// Linux's driver and its supplicant, which tell the truth or lies.
#include "machine.h"

#define MESSAGES (SHARED + 0x40000)
#define BUFFER (SHARED + 0x50000)
#define IS_REQUEST(status) ((uint32_t)(status) >> 16 == 0xffff && (uint32_t)(status) != ~0U)
enum { ALLOCATE = 0xffff0000, COMMAND = 0xffff0005 };
enum { FILES = 2, ALLOCATE_BUFFER = 6 };
enum { OPEN, CREATE, CLOSE, READ, WRITE, REMOVE = 6, RENAME };

// A draft counts as its file. One that is written among lies is lost, and the first two never change.
static struct file {
    char path[33], bytes[200];
    size_t len;
} files[4];

uint64_t awkward(uint64_t usual) {
    const uint64_t words[] = {0, SECURE, SECURE + SECURE_SIZE, SHARED, SHARED + SHARED_SIZE, SHARED + (1UL << 32),
                              0x09040000, 0x100, 32 << 10, 64 << 10, 1UL << 31, 1UL << 32, 1UL << 63};
    switch (random_below(6)) {
    case 0: return words[random_below(COUNT(words))];
    case 1: return words[random_below(COUNT(words))] + random_below(129) - 64;
    case 2: return usual ^ 1UL << random_below(64);
    case 3: return SECURE + random_below(SECURE_SIZE);
    case 4: return random_below(16);
    default: return random_below(~0UL);
    }
}

void mangle(struct message *message) {
    uint32_t *head = &message->command + random_below(8);
    uint64_t *word = &message->items[0].kind + random_below(4 * (message->count % 8 ?: 1));
    if (random_below(3))
        *word = awkward(*word);
    else
        *head = awkward(*head);
}

static uint32_t serve_file(struct item *items, bool is_honest) {
    struct file *file = files + items[0].b % COUNT(files);
    void *bytes = (void *)items[1].a;
    // It is never given an address outside the memory that is shared.
    CHECK(items[0].a == CLOSE || (items[1].a - SHARED < SHARED_SIZE && items[1].b <= SHARED + SHARED_SIZE - items[1].a));
    switch (items[0].a) {
    case OPEN:
    case CREATE:
        for (file = files; file < files + COUNT(files) - 1 && file->len && memcmp(file->path, bytes, 33);)
            file++;
        if (items[0].a == OPEN && memcmp(file->path, bytes, 33))
            return 0xffff0008;
        if (items[0].a == CREATE && !is_honest)
            file = files + COUNT(files) - 1;
        memcpy(file->path, bytes, 33);
        items[2].a = file - files;
        break;
    case READ: memcpy(bytes, file->bytes, items[1].b = file->len < items[1].b ? file->len : items[1].b); break;
    case WRITE:
        if (items[1].b > 1 && items[1].b <= sizeof file->bytes && (is_honest || file >= files + 2))
            memcpy(file->bytes, bytes, file->len = items[1].b);
    }
    return 0;
}

// The TEE's messages are served only where they were meant to be put.
static void serve(struct registers *next, bool is_honest, bool *is_placed) {
    struct message *message = (void *)MESSAGES;
    bool lies = !is_honest && !random_below(8);
    if ((uint32_t)next->x[0] == ALLOCATE) {
        uint64_t address = lies ? awkward(MESSAGES) : MESSAGES;
        next->x[1] = address >> 32, next->x[2] = (uint32_t)address;
        *is_placed = address == MESSAGES;
    } else if ((uint32_t)next->x[0] == COMMAND && *is_placed) {
        message->result = message->command == FILES ? serve_file(message->items, is_honest) : 0;
        if (message->command == ALLOCATE_BUFFER)
            message->items[0] = (struct item){BYTES_OUT, BUFFER, 0x10000, 1};
        if (lies)
            mangle(message);
    }
    next->x[0] = RESUME;
}

uint32_t call(struct registers next, bool is_honest) {
    bool is_placed = false;
    for (int turns = 0; smc(&next), IS_REQUEST(next.x[0]); turns++) {
        CHECK(turns < 100);
        if (!is_honest && !random_below(16)) {
            struct registers stray = {{RESUME, 0, 0, (uint32_t)next.x[3] + 1 + random_below(8)}};
            smc(&stray);
            CHECK(stray.x[0] == 3);
        }
        serve(&next, is_honest, &is_placed);
    }
    return next.x[0];
}
