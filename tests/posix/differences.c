// What the library refuses, and what the carrier keeps a program from. Linux does not run these.
#include "../abi/support.h"
#include <sys/epoll.h>
#include <sys/socket.h>

TEST(what_is_absent_says_so) {
    FAILS(epoll_create1(0), ENOSYS);
    FAILS(setuid(1000), EPERM);
    FAILS(fcntl(make_pipe().read, F_SETFL, O_ASYNC), EOPNOTSUPP);
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } rights = {{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1};
    message.msg_control = &rights, message.msg_controllen = sizeof rights;
    FAILS(sendmsg(pair[0], &message, 0), EOPNOTSUPP);
}

enum { CARRIER = 15, REGISTER = 3, ACKNOWLEDGE = 4, RESUME = 5 };

// A call as the library makes it. Returns its status.
static int trap(long slot, long method, long first, long second) {
#ifdef __aarch64__
    register long header __asm__("x8") = slot | method << 8, a __asm__("x0") = first, b __asm__("x1") = second;
    __asm__ volatile("svc #0" : "+r"(a), "+r"(b) : "r"(header) : "memory");
    return a & 0xffff;
#else
    long head = 0xffff, header = slot | method << 8;
    __asm__ volatile("syscall" : "+a"(head), "+d"(header) : "D"(first), "S"(second) : "rcx", "r11", "memory");
    return head & 0xffff;
#endif
}

TEST(a_program_has_none_of_the_cores_own_objects) {
    for (int slot = 1; slot < 256; slot++) {
        bool is_a_route = slot >= 16 && slot < 48;
        for (int method = 0; method < 80 && !is_a_route && slot != CARRIER; method += 1 + (slot > 12) * 40)
            CHECK(trap(slot, method, 0, 0) != 0);
    }
}

TEST(a_program_that_stays_busy_and_ignores_a_kill_dies) {
    struct pipe ready = make_pipe();
    IN_CHILD(child) {
        static int flags[2] = {1, 0};
        post(ready);
        EQ(trap(CARRIER, REGISTER, (long)flags, 0), 0);
        for (;;)
            trap(CARRIER, ACKNOWLEDGE, 0, 0);
    }
    await(ready);
    usleep(20000);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

TEST(a_forged_frame_gives_no_privilege) {
    IN_CHILD(child) {
        static long frame[512];
        memset(frame, 0xff, sizeof frame);
        trap(CARRIER, RESUME, (long)frame, 0);
    }
    CHECK(WIFSIGNALED(wait_status(child, 0)));
}
