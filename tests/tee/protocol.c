// Sessions and parameters, as Linux's driver and libteec make them.
#include "client.h"

TEST(values_go_both_ways) {
    TEEC_Session subject = open_as(&SUBJECT, TEEC_LOGIN_USER);
    TEEC_Operation operation = {.paramTypes = TEEC_PARAM_TYPES(TEEC_VALUE_INPUT, TEEC_VALUE_OUTPUT, 0, 0),
                                .params[0].value = {0xf0f0f0f0, 0xff}};
    WORKS(TEEC_InvokeCommand(&subject, MIX, &operation, &origin));
    EQ(operation.params[1].value.a, 0xf0f0f00f);
    EQ(operation.params[1].value.b, TEEC_LOGIN_USER);
    GIVES(order(&subject, REVERSE, NULL), TEEC_ERROR_BAD_PARAMETERS);
    EQ(origin, TEEC_ORIGIN_TRUSTED_APP);
}

TEST(buffers_may_be_shared_partial_or_null) {
    TEEC_Session subject = open_session(SUBJECT);
    TEEC_SharedMemory shared = {.size = 100000, .flags = TEEC_MEM_INPUT | TEEC_MEM_OUTPUT};
    WORKS(TEEC_AllocateSharedMemory(context(), &shared));
    strcpy(shared.buffer, "..abc......");
    TEEC_Operation operation = {
        .paramTypes = TEEC_PARAM_TYPES(TEEC_MEMREF_PARTIAL_INPUT, TEEC_MEMREF_PARTIAL_OUTPUT, 0, 0),
        .params = {{.memref = {&shared, 3, 2}}, {.memref = {&shared, 5, 6}}}};
    WORKS(TEEC_InvokeCommand(&subject, REVERSE, &operation, &origin));
    STREQ(shared.buffer, "..abc.cba..");
    operation.params[1].memref.size = 64 << 10;
    GIVES(TEEC_InvokeCommand(&subject, REVERSE, &operation, &origin), TEEC_ERROR_EXCESS_DATA);
    EQ(origin, TEEC_ORIGIN_TEE);
    struct bytes null = {NULL, 0};
    GIVES(call(&subject, REVERSE, TEXT("seven.."), NULL, &null), TEEC_ERROR_SHORT_BUFFER);
    EQ(null.len, 7);
}

TEST(sessions_are_limited_and_come_back) {
    TEEC_Session all[65];
    TEEC_UUID unknown = {1, 2, 3, {4}};
    GIVES(TEEC_OpenSession(context(), all, &unknown, 0, NULL, NULL, &origin), TEEC_ERROR_ITEM_NOT_FOUND);
    for (int nth = 0; nth < 64; nth++)
        all[nth] = open_session(SUBJECT);
    GIVES(TEEC_OpenSession(context(), all + 64, &SUBJECT, 0, NULL, NULL, &origin), TEEC_ERROR_OUT_OF_MEMORY);
    open_session(SEALER);
    TEEC_CloseSession(all);
    open_session(SUBJECT);
}

static void *keep_busy(void *number) {
    pin_to_core((long)number);
    TEEC_Session sealer = open_session(SEALER), subject = open_session(SUBJECT);
    char name[16], text[16], random[2][32] = {0};
    for (int turn = 0; turn < 3; turn++) {
        sprintf(name, "thread %ld", (long)number), sprintf(text, "%ld at %d", (long)number, turn);
        WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT(name), TEXT(text), NULL));
        WORKS(call(&subject, RANDOM, NULL, NULL, ALL_OF(random[turn % 2])));
        CHECK(memcmp(random[0], random[1], 32));
        expect_sealed(&sealer, name, text);
    }
    return NULL;
}

// There are more of them than the TEE has threads.
TEST(clients_call_at_once_from_every_core) {
    pthread_t threads[8];
    for (size_t nth = 0; nth < COUNT(threads); nth++)
        threads[nth] = start_thread(keep_busy, (void *)nth);
    for (size_t nth = 0; nth < COUNT(threads); nth++)
        join(threads[nth]);
}

TEST(linux_runs_and_keeps_its_registers_during_a_long_call) {
    TEEC_Session subject = open_session(SUBJECT);
    pin_to_core(0);
    volatile long *turns = (void *)map_anonymous(1, MAP_SHARED);
    IN_CHILD(sleeper) for (double sum = 0;; usleep(1000)) EQ((sum += 0.5) * 2, ++*turns);
    long before = *turns;
    WORKS(order(&subject, WORK, &(TEEC_Value){200, 0}));
    CHECK(*turns > before + 1);
    OK(kill(sleeper, SIGKILL));
    KILLED(sleeper, SIGKILL);
}
