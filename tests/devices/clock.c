// /dev/rtc0, which the host starts at the beginning of 2031.
#include "../abi/support.h"
#include <linux/rtc.h>
#include <sys/ioctl.h>

static const long START = 1924992000;

static long shown(int rtc) {
    struct rtc_time fields;
    OK(ioctl(rtc, RTC_RD_TIME, &fields));
    struct tm time = {0};
    memcpy(&time, &fields, sizeof fields);
    return timegm(&time);
}

static int set(int rtc, time_t seconds) { return ioctl(rtc, RTC_SET_TIME, gmtime(&seconds)); }

GUEST_TEST(the_wall_clock_starts_from_it) {
    int rtc = OK(open("/dev/rtc0", O_RDONLY));
    long before = time(NULL), hardware = shown(rtc), after = time(NULL);
    CHECK(hardware >= START && hardware < START + 600);
    CHECK(hardware >= before - 2 && hardware <= after + 2);
}

// Puts the wall clock's time back, for the other cases.
static void restore(int rtc) { OK(set(rtc, time(NULL))); }

GUEST_TEST(it_keeps_what_is_set_and_runs_on) {
    int rtc = OK(open("/dev/rtc0", O_RDONLY));
    // The last second of 1999, a leap day, and past the end of 31 bits.
    const long times[] = {946684799, 1709208000, 2500000000};
    for (size_t n = 0; n < COUNT(times); n++) {
        OK(set(rtc, times[n]));
        while (n == 0 && shown(rtc) == times[n])
            usleep(20000);
        long got = shown(rtc);
        CHECK(got >= times[n] && got < times[n] + 20);
    }
    CHECK(time(NULL) >= START && time(NULL) < START + 600);
    restore(rtc);
}

GUEST_TEST(refusals) {
    int rtc = OK(open("/dev/rtc0", O_RDONLY));
    FAILS(open("/dev/rtc0", O_RDONLY), EBUSY);
    FAILS(ioctl(rtc, RTC_SET_TIME, &(struct rtc_time){0, 0, 0, 29, 1, 125, 0, 0, 0}), EINVAL);
    FAILS(set(rtc, -1), EINVAL);
    FAILS(ioctl(rtc, RTC_RD_TIME, unmapped_page()), EFAULT);
    FAILS(ioctl(rtc, _IO('p', 0x7f)), ENOTTY);
    become(USER);
    FAILS(set(rtc, START), EACCES);
    CHECK(shown(rtc) >= START);
}

GUEST_TEST(hwclock_writes_and_shows_it) {
    int rtc = OK(open("/dev/rtc0", O_RDONLY));
    OK(set(rtc, 1000000000));
    OK(close(rtc));
    EQ(system("hwclock -u | grep -q 'Sep  9 01:4.* 2001' && hwclock -u -w"), 0);
    CHECK(shown(OK(open("/dev/rtc0", O_RDONLY))) >= START);
}
