// Applications and drivers that fail.
#include "client.h"

// The sealer's session outlives the subject's death.
static long dies_of(uint32_t command, TEEC_Value *value) {
    TEEC_Session subject = open_session(SUBJECT), sealer = open_session(SEALER);
    TEEC_Value count;
    WORKS(order(&subject, COUNT_UP, NULL));
    WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT("witness"), TEXT("unharmed"), NULL));
    long start = now(CLOCK_MONOTONIC);
    GIVES(order(&subject, command, value), TEEC_ERROR_TARGET_DEAD);
    EQ(origin, TEEC_ORIGIN_TEE);
    TEEC_Session next = open_session(SUBJECT);
    WORKS(order(&next, COUNT_UP, &count));
    long taken = now(CLOCK_MONOTONIC) - start;
    EQ(count.a, 1);
    GIVES(order(&subject, COUNT_UP, NULL), TEEC_ERROR_TARGET_DEAD);
    expect_sealed(&sealer, "witness", "unharmed");
    TEEC_CloseSession(&subject), TEEC_CloseSession(&next), TEEC_CloseSession(&sealer);
    return taken;
}

static long outlives(uint32_t command) {
    TEEC_Session subject = open_session(SUBJECT), sealer = open_session(SEALER);
    WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT("witness"), TEXT("unharmed"), NULL));
    long start = now(CLOCK_MONOTONIC);
    WORKS(order(&subject, command, NULL));
    expect_sealed(&sealer, "witness", "unharmed");
    long taken = now(CLOCK_MONOTONIC) - start;
    TEEC_CloseSession(&subject), TEEC_CloseSession(&sealer);
    return taken;
}

TEST(an_application_that_fails_dies_alone) {
    dies_of(CRASH, NULL);
    dies_of(SPIN, NULL);
    dies_of(EXHAUST, NULL);
}

// The kernel's image, the secure RAM and the shared memory by their physical addresses, and the firmware's entry.
TEST(an_application_reads_nothing_but_its_own) {
    TEEC_Value addresses[] = {{0xffffffff, 0x80080000}, {0, 0x0e100000}, {0, 0x40100000}, {0, 0x0e100100}};
    for (size_t nth = 0; nth < COUNT(addresses); nth++)
        dies_of(PEEK, addresses + nth);
}

TEST(secure_drivers_come_back) {
    outlives(CRASH_KEY);
    outlives(CRASH_VAULT);
}

// Prints the worst times, in microseconds, from before a crash until after the next call that succeeds.
PROGRAM(recovery_times) {
    uint32_t commands[] = {CRASH, CRASH_KEY, CRASH_VAULT};
    for (size_t nth = 0; nth < COUNT(commands); nth++) {
        long worst = 0;
        for (int turn = 0; turn < 30; turn++) {
            long taken = nth ? outlives(commands[nth]) : dies_of(CRASH, NULL);
            worst = taken > worst ? taken : worst;
        }
        printf("%ld\n", worst / 1000);
    }
}
