// /dev/hwrng.
#include "../abi/support.h"

GUEST_TEST(bytes_are_even_and_never_repeat) {
    enum { LEN = 1 << 16, STEP = 16 };
    static unsigned char bytes[LEN];
    int source = OK(open("/dev/hwrng", O_RDONLY)), counts[256] = {0};
    for (long done = 0, len = 1; done < LEN; len = len * 3 % 1999)
        done += OK(read(source, bytes + done, len < LEN - done ? len : LEN - done));
    for (int at = 0; at < LEN; at++)
        counts[bytes[at]]++;
    // The mean is 256, and these are eight deviations from it.
    for (int value = 0; value < 256; value++)
        CHECK(counts[value] > 128 && counts[value] < 384);
    for (int at = 0; at < LEN; at += 1021)
        CHECK(!memmem(bytes + at + 1, LEN - at - 1, bytes + at, STEP));
}

GUEST_TEST(it_is_only_for_reading) {
    FAILS(open("/dev/hwrng", O_RDWR), EINVAL);
    FAILS(read(OK(open("/dev/hwrng", O_RDONLY)), unmapped_page(), 8), EFAULT);
}
