// What raw disks are filled with, as in xtask/src/test/devices/pattern.rs.
#pragma once
#include "../abi/support.h"

static inline uint64_t word(uint64_t offset, int round) {
    return (offset + round) * 0x9e3779b97f4a7c15;
}

static inline void expect(int disk, uint64_t *words, long offset, long len, int round) {
    EQ(pread(disk, words, len, offset), len);
    for (long at = 0; at < len; at += 8)
        if (words[at / 8] != word(offset + at, round))
            FAIL("byte %ld is wrong, in a read of %ld from %ld", offset + at, len, offset);
}

static inline void store(int disk, uint64_t *words, long offset, long len, int round) {
    for (long at = 0; at < len; at += 8)
        words[at / 8] = word(offset + at, round);
    EQ(pwrite(disk, words, len, offset), len);
}
