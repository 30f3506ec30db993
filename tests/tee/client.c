#include "client.h"
#include <glob.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

const TEEC_UUID KEYSTORE = TESSERA_KEYSTORE_UUID, SEALER = TESSERA_SEALER_UUID, SUBJECT = SUBJECT_UUID;
__thread uint32_t origin;

TEEC_Context *context(void) {
    static __thread TEEC_Context own;
    if (!own.fd)
        WORKS(TEEC_InitializeContext(NULL, &own));
    return &own;
}

TEEC_Session open_as(const TEEC_UUID *application, uint32_t login) {
    TEEC_Session session;
    WORKS(TEEC_OpenSession(context(), &session, application, login, NULL, NULL, &origin));
    return session;
}

TEEC_Result call(TEEC_Session *session, uint32_t command, struct bytes *name, struct bytes *in, struct bytes *out) {
    TEEC_Operation operation = {0};
    struct bytes *given[] = {name, in, out};
    int count = 0;
    for (int nth = 0; nth < 3; nth++)
        if (given[nth]) {
            operation.paramTypes |= (nth < 2 ? TEEC_MEMREF_TEMP_INPUT : TEEC_MEMREF_TEMP_OUTPUT) << 4 * count;
            operation.params[count++].tmpref = (TEEC_TempMemoryReference){given[nth]->start, given[nth]->len};
        }
    TEEC_Result result = TEEC_InvokeCommand(session, command, &operation, &origin);
    if (out)
        out->len = operation.params[count - 1].tmpref.size;
    return result;
}

TEEC_Result order(TEEC_Session *session, uint32_t command, TEEC_Value *value) {
    TEEC_Operation operation = {.paramTypes = TEEC_VALUE_INOUT, .params[0].value = value ? *value : (TEEC_Value){0}};
    TEEC_Result result = TEEC_InvokeCommand(session, command, &operation, &origin);
    if (value)
        *value = operation.params[0].value;
    return result;
}

void expect_sealed(TEEC_Session *sealer, const char *name, const char *text) {
    char found[256] = {0};
    WORKS(call(sealer, TESSERA_SEALER_READ, TEXT(name), NULL, ALL_OF(found)));
    STREQ(found, text);
}

char *new_file(void) {
    static glob_t old;
    glob_t all = {0};
    glob("/data/tee/*", 0, NULL, &all);
    char *found = NULL;
    for (size_t nth = 0; nth < all.gl_pathc; nth++) {
        bool is_new = true;
        for (size_t other = 0; other < old.gl_pathc; other++)
            is_new &= strcmp(all.gl_pathv[nth], old.gl_pathv[other]) != 0;
        found = is_new ? all.gl_pathv[nth] : found;
    }
    old = all;
    return found;
}

bool verifies(TEEC_Session *store, const char *name, struct bytes *public_key, const char *message, const char *claimed) {
    unsigned char room[72];
    struct bytes *signature = ALL_OF(room);
    WORKS(call(store, TESSERA_KEYSTORE_SIGN, TEXT(name), TEXT(message), signature));
    EVP_PKEY *key = d2i_PUBKEY(NULL, &(const unsigned char *){public_key->start}, public_key->len);
    EVP_MD_CTX *check = EVP_MD_CTX_new();
    EQ(EVP_DigestVerifyInit(check, NULL, EVP_sha256(), NULL, key), 1);
    return EVP_DigestVerify(check, room, signature->len, (const void *)claimed, strlen(claimed)) == 1;
}
