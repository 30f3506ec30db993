// Calling trusted applications through libteec.
#pragma once
#include "../abi/support.h"
#include "subject.h"
#include <tee_client_api.h>
#include <tessera-tee.h>

#define GIVES(call, code) EQ((uint32_t)(call), (uint32_t)(code))
#define WORKS(call) GIVES(call, TEEC_SUCCESS)

extern const TEEC_UUID KEYSTORE, SEALER, SUBJECT;
// Whose the last result was.
extern __thread uint32_t origin;

TEEC_Context *context(void);
TEEC_Session open_as(const TEEC_UUID *application, uint32_t login);
#define open_session(application) open_as(&application, TEEC_LOGIN_PUBLIC)

struct bytes {
    void *start;
    size_t len;
};
#define TEXT(text) (&(struct bytes){(void *)(text), strlen(text)})
#define ALL_OF(array) (&(struct bytes){(array), sizeof(array)})

// The parameters are those of the three that are not null. The size of `out` is updated.
TEEC_Result call(TEEC_Session *, uint32_t command, struct bytes *name, struct bytes *in, struct bytes *out);
// With one value, which goes both ways.
TEEC_Result order(TEEC_Session *, uint32_t command, TEEC_Value *value);
void expect_sealed(TEEC_Session *sealer, const char *name, const char *text);
// The path of the only file that is in the supplicant's folder now, and was not when this last ran.
char *new_file(void);
// Has `message` signed with the key of that name, and says whether OpenSSL takes the signature for one of `claimed`.
bool verifies(TEEC_Session *store, const char *name, struct bytes *public_key, const char *message, const char *claimed);
