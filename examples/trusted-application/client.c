// Runs on the normal world's Linux: adds its argument, or 1, to the total, and prints that.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <tee_client_api.h>

#define UUID "e8a3f1c2-5b7d-4c90-8a11-3f6b2d9c7e45"
enum { ADD };

static void check(TEEC_Result result, const char *what) {
    if (result != TEEC_SUCCESS)
        errx(1, "cannot %s: %#x", what, result);
}

int main(int argc, char **argv) {
    TEEC_UUID uuid;
    uint8_t *rest = uuid.clockSeqAndNode;
    sscanf(UUID, "%x-%hx-%hx-%2hhx%2hhx-%2hhx%2hhx%2hhx%2hhx%2hhx%2hhx", &uuid.timeLow, &uuid.timeMid,
           &uuid.timeHiAndVersion, rest, rest + 1, rest + 2, rest + 3, rest + 4, rest + 5, rest + 6, rest + 7);

    TEEC_Context context;
    TEEC_Session session;
    TEEC_Operation operation = {.paramTypes = TEEC_VALUE_INOUT, .params[0].value.a = argc > 1 ? atoi(argv[1]) : 1};
    check(TEEC_InitializeContext(NULL, &context), "reach the TEE");
    check(TEEC_OpenSession(&context, &session, &uuid, TEEC_LOGIN_PUBLIC, NULL, NULL, NULL), "open a session");
    check(TEEC_InvokeCommand(&session, ADD, &operation, NULL), "add");
    printf("%u\n", operation.params[0].value.a);
}
