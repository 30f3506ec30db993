// Sealed storage, which the normal world keeps and may tamper with.
#include "client.h"

static char large[(32 << 10) + 1], back[32 << 10];

TEST(objects_of_every_size_come_back) {
    TEEC_Session sealer = open_session(SEALER);
    for (size_t at = 0; at < sizeof large; at++)
        large[at] = at * 7 % 251;
    size_t sizes[] = {sizeof back, 0, 1, 1023, 1025, 5000};
    for (size_t nth = 0; nth < COUNT(sizes); nth++) {
        struct bytes *found = ALL_OF(back);
        WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT("sizes"), &(struct bytes){large + nth, sizes[nth]}, NULL));
        WORKS(call(&sealer, TESSERA_SEALER_READ, TEXT("sizes"), NULL, found));
        EQ(found->len, sizes[nth]);
        EQ(memcmp(back, large + nth, found->len), 0);
    }
    GIVES(call(&sealer, TESSERA_SEALER_WRITE, TEXT("sizes"), ALL_OF(large), NULL), TEEC_ERROR_EXCESS_DATA);
    struct bytes little = {back, 10};
    GIVES(call(&sealer, TESSERA_SEALER_READ, TEXT("sizes"), NULL, &little), TEEC_ERROR_SHORT_BUFFER);
    EQ(little.len, 5000);
    WORKS(call(&sealer, TESSERA_SEALER_REMOVE, TEXT("sizes"), NULL, NULL));
    GIVES(call(&sealer, TESSERA_SEALER_REMOVE, TEXT("sizes"), NULL, NULL), TEEC_ERROR_ITEM_NOT_FOUND);
}

static char *seal(TEEC_Session *sealer, const char *name, const char *text) {
    new_file();
    WORKS(call(sealer, TESSERA_SEALER_WRITE, TEXT(name), TEXT(text), NULL));
    return new_file();
}

TEST(tampered_data_is_refused) {
    TEEC_Session sealer = open_session(SEALER);
    char *path = seal(&sealer, "balance", "ten pounds"), *other = seal(&sealer, "wish", "one million");
    char file[200];
    int fd = OK(open(path, O_RDWR)), len = OK(read(fd, file, sizeof file));
    EQ(len, 32 + 10 + 16);
    CHECK(!memmem(file, len, "pounds", 6) && !strstr(path, "balance"));
#define READ_IT call(&sealer, TESSERA_SEALER_READ, TEXT("balance"), NULL, ALL_OF(back))
    for (int at = 0; at < len; at += 3) {
        OK(pwrite(fd, &(char){file[at] ^ 1}, 1, at));
        GIVES(READ_IT, TESSERA_ERROR_CORRUPT_OBJECT);
        OK(pwrite(fd, file, len, 0));
    }
    int lengths[] = {len + 1, len - 1, 0, 100000};
    for (size_t nth = 0; nth < COUNT(lengths); nth++) {
        OK(ftruncate(fd, lengths[nth]));
        GIVES(READ_IT, TESSERA_ERROR_CORRUPT_OBJECT);
    }
    OK(ftruncate(fd, 0));
    OK(pwrite(fd, file, len, 0));
    expect_sealed(&sealer, "balance", "ten pounds");
    OK(rename(other, path));
    GIVES(READ_IT, TESSERA_ERROR_CORRUPT_OBJECT);
}

TEST(each_login_has_its_own_objects) {
    TEEC_Session root = open_as(&SEALER, TEEC_LOGIN_USER), anyone = open_session(SEALER);
    WORKS(call(&root, TESSERA_SEALER_WRITE, TEXT("own"), TEXT("root's"), NULL));
    GIVES(call(&anyone, TESSERA_SEALER_READ, TEXT("own"), NULL, ALL_OF(back)), TEEC_ERROR_ITEM_NOT_FOUND);
    expect_sealed(&root, "own", "root's");
    become(USER);
    TEEC_Session user = open_as(&SEALER, TEEC_LOGIN_USER);
    GIVES(call(&user, TESSERA_SEALER_READ, TEXT("own"), NULL, ALL_OF(back)), TEEC_ERROR_ITEM_NOT_FOUND);
}

// The boots of one machine, with the same disk.
PROGRAM(before_reboot) {
    TEEC_Session sealer = open_session(SEALER), store = open_session(KEYSTORE);
    char key[91];
    WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT("lasting"), TEXT("remember this"), NULL));
    WORKS(call(&store, TESSERA_KEYSTORE_GENERATE, TEXT("lasting"), NULL, NULL));
    WORKS(call(&store, TESSERA_KEYSTORE_PUBLIC_KEY, TEXT("lasting"), NULL, ALL_OF(key)));
    EQ(write(make_file("/data/public", ""), key, sizeof key), sizeof key);
}

PROGRAM(after_reboot) {
    TEEC_Session sealer = open_session(SEALER), store = open_session(KEYSTORE);
    char key[91];
    expect_sealed(&sealer, "lasting", "remember this");
    EQ(read(OK(open("/data/public", O_RDONLY)), key, sizeof key), sizeof key);
    CHECK(verifies(&store, "lasting", ALL_OF(key), "again", "again"));
}

PROGRAM(on_another_device) {
    TEEC_Session sealer = open_session(SEALER);
    GIVES(call(&sealer, TESSERA_SEALER_READ, TEXT("lasting"), NULL, ALL_OF(back)), TEEC_ERROR_ITEM_NOT_FOUND);
    WORKS(call(&sealer, TESSERA_SEALER_WRITE, TEXT("lasting"), TEXT("something else"), NULL));
    expect_sealed(&sealer, "lasting", "something else");
}

PROGRAM(without_a_key) {
    TEEC_Session sealer = open_session(SEALER);
    GIVES(call(&sealer, TESSERA_SEALER_WRITE, TEXT("any"), TEXT("any"), NULL), TESSERA_ERROR_STORAGE_NOT_AVAILABLE);
}
