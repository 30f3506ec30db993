// What terminal multiplexers and login programs ask of a pseudo-terminal.
#include "support.h"
#include <asm/termbits.h>
#include <poll.h>
#include <sys/ioctl.h>

static int master, slave;
static char path[32];

static void open_pair(void) {
    master = OK(open("/dev/ptmx", O_RDWR | O_NOCTTY));
    OK(unlockpt(master));
    EQ(ptsname_r(master, path, sizeof path), 0);
    slave = OK(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
}

static int ask(int fd, unsigned long command) {
    int answer;
    OK(ioctl(fd, command, &answer));
    return answer;
}

TEST(a_slave_belongs_to_whoever_opened_its_master) {
    open_pair();
    OK(chmod(path, 0604));
    EQ(stat_of(path).st_mode, S_IFCHR | 0604);
    OK(close(slave));
    OK(close(master));
    become(USER);
    open_pair();
    STREQ(ttyname(slave), path);
    EQ(fcntl(slave, F_GETFD), FD_CLOEXEC);
    EQ(stat_of(path).st_uid, USER);
    EQ(stat_of(path).st_mode & 0607, 0600);
    EQ(ask(master, TIOCGDEV), stat_of(path).st_rdev);
    OK(ioctl(slave, TIOCEXCL));
    EQ(ask(slave, TIOCGEXCL), 1);
    FAILS(open(path, O_RDWR | O_NOCTTY), EBUSY);
    OK(ioctl(slave, TIOCNXCL));
    OK(open(path, O_RDWR | O_NOCTTY));
}

TEST(packet_mode_reports_flushes_and_flow) {
    char bytes[8];
    open_pair();
    FAILS(ioctl(slave, TIOCPKT, &(int){1}), ENOTTY);
    FAILS(ioctl(master, TIOCPKT, unmapped_page()), EFAULT);
    OK(ioctl(master, TIOCPKT, &(int){1}));
    EQ(ask(master, TIOCGPKT), 1);
    put(slave, "x");
    EQ(read(master, bytes, sizeof bytes), 2);
    CHECK(bytes[0] == TIOCPKT_DATA && bytes[1] == 'x');
    OK(ioctl(slave, TCFLSH, TCIOFLUSH));
    OK(ioctl(slave, TCXONC, TCOOFF));
    EQ(poll(&(struct pollfd){master, POLLPRI, 0}, 1, 0), 1);
    EQ(read(master, bytes, sizeof bytes), 1);
    EQ(bytes[0], TIOCPKT_FLUSHREAD | TIOCPKT_FLUSHWRITE | TIOCPKT_STOP);
    EQ(poll(&(struct pollfd){master, POLLIN | POLLPRI, 0}, 1, 0), 0);
}

TEST(every_layout_shows_the_same_settings) {
    struct termios2 wide;
    struct termio narrow;
    open_pair();
    OK(ioctl(slave, TCGETS2, &wide));
    CHECK(wide.c_ispeed == 38400 && wide.c_ospeed == 38400);
    wide.c_cflag = (wide.c_cflag & ~CBAUD) | BOTHER;
    wide.c_ospeed = 12345;
    OK(ioctl(slave, TCSETS2, &wide));
    OK(ioctl(slave, TCGETA, &narrow));
    EQ(narrow.c_cc[VINTR], 3);
    narrow.c_lflag &= ~(ECHO | ISIG);
    OK(ioctl(slave, TIOCSLCKTRMIOS, &(struct termios){.c_lflag = ISIG}));
    OK(ioctl(slave, TCSETA, &narrow));
    OK(ioctl(slave, TCGETS2, &wide));
    EQ(wide.c_lflag & (ECHO | ISIG | ICANON), ISIG | ICANON);
    CHECK(wide.c_ispeed == 12345 && wide.c_ospeed == 12345 && wide.c_cc[VSUSP] == 26);
    EQ(ask(slave, TIOCGETD), 0);
    FAILS(ioctl(slave, TCSETS2, unmapped_page()), EFAULT);
    FAILS(ioctl(slave, TCGETA, unmapped_page()), EFAULT);
}

TEST(root_can_fake_typing) {
    open_pair();
    OK(ioctl(slave, TIOCSTI, "a"));
    OK(ioctl(slave, TIOCSTI, "\r"));
    STREQ(take(slave), "a\n");
    become(USER);
    EQ(ioctl(slave, TIOCSTI, "a"), -1);
}

// Were it to go wrong, it would hang up the terminal that runs the tests.
GUEST_TEST(vhangup_cuts_off_those_who_have_the_slave_open) {
    IN_CHILD (leader) {
        open_pair();
        OK(setsid());
        OK(ioctl(slave, TIOCSCTTY, 0));
        handle(SIGHUP, count_signal, 0);
        OK(vhangup());
        EQ(signal_count, 1);
        FAILS(write(slave, "x", 1), EIO);
        int fresh = OK(open(path, O_RDWR | O_NOCTTY));
        put(master, "new\n");
        STREQ(take(slave), "");
        STREQ(take(fresh), "new\n");
        become(USER);
        FAILS(vhangup(), EPERM);
    }
    EXITS(leader, 0);
}
