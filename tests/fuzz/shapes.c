// Makes arguments from their shapes.
#include "shapes.h"
#include <limits.h>

// One argument or field in so many is not what its shape describes.
#define RARELY 40
#define POOL_SIZE 4
#define PICK(w, ...) ({ static const long all[] = {__VA_ARGS__}; all[below(w, LENGTH(all))]; })

// A process's threads share these, and race for them.
static long pools[POOLS][POOL_SIZE];
static unsigned filled[POOLS];

void remember(struct worker *w, enum pool pool, long value) {
    unsigned count = filled[pool]++;
    pools[pool][count < POOL_SIZE ? count : below(w, POOL_SIZE)] = value;
}

static long make(struct worker *w, const struct shape *shape) {
    return shape->make ? shape->make(w, shape) : 0;
}

static long count_parts(const struct shape *shape) {
    const struct shape *first = shape->parts, *part = first;
    while (part->make || part->width)
        part++;
    return part - first;
}

static char *take(struct worker *w, long size) {
    size = (size + 15) & ~15;
    // When it is full, arguments overlap.
    if (size > w->end - w->next)
        w->next = w->end - SCRATCH_SIZE;
    return (w->next += size) - size;
}

long make_wild(struct worker *w, const struct shape *) {
    switch (below(w, 5)) {
    case 0:
        return PICK(w, 0, -1, INT_MAX, INT_MIN, UINT_MAX, LONG_MAX, LONG_MIN, -PAGE, 65535);
    case 1:
        return (1UL << below(w, 64)) + below(w, 3) - 1;
    case 2:
        return PICK(w, LONG_MAX, ULONG_MAX, INT_MAX) - (below(w, 4) << PICK(w, 0, 12));
    case 3:
        return below(w, 300) - 20;
    default:
        return next_random(&w->state) >> below(w, 64);
    }
}

static long usually(struct worker *w, long value) {
    return one_in(w, RARELY) ? make_wild(w, 0) : value;
}

static long page_of_playground(struct worker *w) {
    return PLAYGROUND + PAGE * below(w, one_in(w, 2) ? 32 : PLAYGROUND_PAGES);
}

static long usually_at(struct worker *w, void *pointer) {
    if (!one_in(w, RARELY))
        return (long)pointer;
    switch (below(w, 4)) {
    case 0:
        return PICK(w, 0, 1, -1, -PAGE, 0x7fffffffeff8, 1L << 47, 0xffffffff80000000, LONG_MIN);
    case 1:
        return (long)w->end - below(w, 24);
    case 2:
        return (long)pointer + 1;
    default:
        return page_of_playground(w) - below(w, 2) * 8;
    }
}

long make_exact(struct worker *w, const struct shape *shape) {
    return ((const long *)shape->parts)[below(w, shape->count)];
}

long make_one_of(struct worker *w, const struct shape *shape) {
    return usually(w, make_exact(w, shape));
}

long make_bits(struct worker *w, const struct shape *shape) {
    long bits = 0;
    for (int count = below(w, 4); count > 0; count--)
        bits |= make_exact(w, shape);
    return usually(w, bits);
}

long make_range(struct worker *w, const struct shape *shape) {
    return usually(w, below(w, shape->limit + 1));
}

long make_either(struct worker *w, const struct shape *shape) {
    return make(w, (const struct shape *)shape->parts + below(w, count_parts(shape)));
}

long make_optional(struct worker *w, const struct shape *shape) {
    return one_in(w, 3) ? w->length = 0 : make(w, shape->parts);
}

long make_sum(struct worker *w, const struct shape *shape) {
    long bits = 0;
    for (const struct shape *part = shape->parts; part->make; part++)
        bits |= make(w, part);
    return bits;
}

long make_narrow(struct worker *w, const struct shape *shape) {
    return make(w, shape->parts);
}

// With no pool, any descriptor.
long make_pooled(struct worker *w, const struct shape *shape) {
    enum pool pool = shape->limit;
    if (pool == NO_POOL || (pool <= OTHER_FILES && one_in(w, 16)))
        pool = one_in(w, 3) ? FILES + below(w, OTHER_FILES) : PICK(w, FILES, FILES, PIPES, SOCKETS);
    unsigned count = filled[pool] < POOL_SIZE ? filled[pool] : POOL_SIZE;
    long value = count ? pools[pool][below(w, count)] : 0;
    return pool == TRACEES ? value : usually(w, value);
}

static long copy_of(struct worker *w, const char *text) {
    w->length = strlen(text);
    return usually_at(w, strcpy(take(w, w->length + 1), text));
}

static long long_string(struct worker *w) {
    w->length = PICK(w, 15, 16, 64, 65, 249, 255, 256, 1024, 4094, 4095, 4096, 5000);
    char *text = memset(take(w, w->length + 1), 'x', w->length);
    for (long i = 1, step = PICK(w, 2, 200, 9000); i < w->length && step < 9000; i += step)
        text[i - 1] = '.', text[i] = '/';
    text[w->length] = 0;
    return (long)text;
}

long make_string(struct worker *w, const struct shape *shape) {
    const char *const *choices = shape->parts;
    return one_in(w, RARELY) ? long_string(w) : copy_of(w, choices[below(w, shape->count)]);
}

long make_path(struct worker *w, const struct shape *) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "d/a", "d/b", "d/d", "e/a",
        "/a", "/b", "/d", "/e", "/d/d/a", "l", "l/a", "fifo", "socket", "script", ".", "..", "",
        "/", "d/", "a/", "d/../b", "e/./", "core"};
    static const char *const devices[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/urandom",
        "/dev/ptmx", "/dev/tty", "/dev/pts/0", "/dev/pts/1", "/dev/pts", "/proc", "/sys"};
    char path[160];
    int kind = below(w, RARELY), thread = BOARD->slots[below(w, 12)].thread;
    if (kind == 0)
        return long_string(w);
    if (kind < 3)
        return copy_of(w, devices[below(w, LENGTH(devices))]);
    if (kind < 4) {
        sprintf(path, "/proc/self/%s/%ld", one_in(w, 3) ? "fdinfo" : "fd", below(w, 32));
        return copy_of(w, path);
    }
    if (kind >= 9)
        return copy_of(w, names[below(w, LENGTH(names))]);
    const char *found = system_paths[below(w, system_path_count)];
    if (thread <= 0 || strncmp(found, "/proc/self/", 11) != 0 || one_in(w, 2))
        return copy_of(w, found);
    snprintf(path, sizeof path, "/proc/%d/%s", thread, found + 11);
    return copy_of(w, path);
}

long make_buffer(struct worker *w, const struct shape *shape) {
    static const char *const texts[] = {"1\n", "0\n", "2", "-1000", "65530\n", "text\n", "\3\34\32",
        "a\tb\177\27\25\4", "\23x\21\r\26\22", "#!/script a\n", "#! /self\n", "\177ELF\2\1\1"};
    long size = shape->limit ?: below(w, PICK(w, 9, 9, 65, 65, 300, 5000, 20000));
    uint64_t *words = (uint64_t *)take(w, size + 16);
    // The rest holds what earlier calls left there.
    for (int i = 0; i < size / 8 + 1 && i < 6; i++)
        words[i] = one_in(w, 2) ? below(w, 3) : make_wild(w, 0);
    if (!shape->limit && one_in(w, 4))
        size = strlen(strcpy((char *)words, texts[below(w, LENGTH(texts))]));
    w->output = (int *)words;
    w->length = size;
    return !shape->limit && one_in(w, 8) ? page_of_playground(w) : usually_at(w, words);
}

long make_length(struct worker *w, const struct shape *) {
    return usually(w, w->length);
}

static char *make_records(struct worker *w, const struct shape *shape, long count) {
    const struct shape *fields = shape->parts;
    long size = 0, parts = count_parts(shape);
    for (int i = 0; i < parts; i++)
        size += fields[i].width ?: 8;
    // A record of zeros ends an array.
    char *start = memset(take(w, size * (count + 1)), 0, size * (count + 1)), *at = start;
    for (long i = 0; i < count * parts; i++) {
        const struct shape *field = &fields[i % parts];
        long value = make(w, field), width = field->width ?: 8;
        memcpy(at, &value, width < 8 ? width : 8);
        at += width;
    }
    w->length = size;
    return start;
}

long make_record(struct worker *w, const struct shape *shape) {
    return usually_at(w, make_records(w, shape, 1));
}

long make_array(struct worker *w, const struct shape *shape) {
    long count = one_in(w, 16) ? 0 : 1 + below(w, shape->limit);
    char *start = make_records(w, shape, count);
    w->length = count;
    return usually_at(w, start);
}

long make_address(struct worker *w, const struct shape *) {
    return usually_at(w, (void *)page_of_playground(w));
}

long make_pid(struct worker *w, const struct shape *) {
    int other = BOARD->slots[below(w, 12)].thread;
    if (one_in(w, RARELY))
        return PICK(w, 32768, 4194304, INT_MAX, INT_MIN, -32768, -4194304);
    return one_in(w, 5) ? 0 : other > 0 && one_in(w, 2) ? other : w->slot->thread;
}

long make_word(struct worker *w, const struct shape *) {
    static int words[4];
    int *word = &words[below(w, LENGTH(words))];
    if (one_in(w, 3))
        *word = one_in(w, 2) ? below(w, 2) : make_pid(w, 0) | below(w, 4) << 30;
    return one_in(w, 4) ? PLAYGROUND + PAGE * below(w, 4) : usually_at(w, word);
}
