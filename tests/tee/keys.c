// The key store.
#include "client.h"

TEST(openssl_verifies_a_signature) {
    TEEC_Session store = open_session(KEYSTORE);
    char room[200];
    struct bytes *key = ALL_OF(room);
    WORKS(call(&store, TESSERA_KEYSTORE_GENERATE, TEXT("signer"), NULL, NULL));
    WORKS(call(&store, TESSERA_KEYSTORE_PUBLIC_KEY, TEXT("signer"), NULL, key));
    EQ(key->len, 91);
    CHECK(verifies(&store, "signer", key, "pay 10", "pay 10"));
    CHECK(!verifies(&store, "signer", key, "pay 10", "pay 99"));
    WORKS(call(&store, TESSERA_KEYSTORE_GENERATE, TEXT("other"), NULL, NULL));
    CHECK(!verifies(&store, "other", key, "pay 10", "pay 10"));
}

TEST(a_key_is_neither_replaced_nor_read_by_another_application) {
    TEEC_Session store = open_session(KEYSTORE), sealer = open_session(SEALER);
    char room[200];
    WORKS(call(&store, TESSERA_KEYSTORE_GENERATE, TEXT("kept"), NULL, NULL));
    GIVES(call(&store, TESSERA_KEYSTORE_GENERATE, TEXT("kept"), NULL, NULL), TEEC_ERROR_ACCESS_CONFLICT);
    GIVES(call(&sealer, TESSERA_SEALER_READ, TEXT("kept"), NULL, ALL_OF(room)), TEEC_ERROR_ITEM_NOT_FOUND);
    GIVES(call(&store, TESSERA_KEYSTORE_REMOVE + 1, TEXT("kept"), NULL, ALL_OF(room)), TEEC_ERROR_NOT_SUPPORTED);
    WORKS(call(&store, TESSERA_KEYSTORE_REMOVE, TEXT("kept"), NULL, NULL));
    GIVES(call(&store, TESSERA_KEYSTORE_SIGN, TEXT("kept"), TEXT("it"), ALL_OF(room)), TEEC_ERROR_ITEM_NOT_FOUND);
}
