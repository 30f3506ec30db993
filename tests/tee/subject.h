// The commands of the tests' trusted application. Those that change its state have numbers that a fuzzer will not hit.
#pragma once

#define SUBJECT_UUID {0x6d1c2f0a, 0x83b4, 0x4e57, {0x9c, 0x21, 0x5f, 0x0e, 0x7a, 0x44, 0xb8, 0x7e}}
enum {
    REVERSE,            // bytes, out: the same backwards.
    MIX,                // value, out: the exclusive or of its halves, and the login.
    RANDOM,             // out: 32 bytes.
    READ_OWN,           // name, out: that object of its own.
    COUNT_UP = 0x7e570000, // out: how often this life of it has been asked.
    CRASH,
    SPIN,
    PEEK,               // in and out: an address, high half first; the word there.
    CRASH_KEY,
    CRASH_VAULT,
    EXHAUST,
    WORK,               // value: milliseconds.
};
