// POSIX message queues.
#include "timing.h"
#include <mqueue.h>
#include <sys/resource.h>

static char name[32];

static int create(int flags, long capacity, long size) {
    sprintf(name, "/abi-%d", getpid());
    struct mq_attr shape = {.mq_maxmsg = capacity, .mq_msgsize = size};
    return mq_open(name, O_CREAT | O_EXCL | flags, 0666, &shape);
}

static int nameless(int flags, long capacity) {
    int queue = OK(create(O_RDWR | flags, capacity, 16));
    OK(mq_unlink(name));
    return queue;
}

static const char *received(int queue, unsigned priority) {
    static char text[17];
    unsigned found;
    text[OK(mq_receive(queue, text, 16, &found))] = 0;
    EQ(found, priority);
    return text;
}

TEST(highest_priority_comes_first_and_then_the_oldest) {
    char text[17] = {0};
    int queue = nameless(O_NONBLOCK, 3);
    EQ(ready_within(queue, 0), POLLOUT);
    OK(mq_send(queue, "low", 3, 1));
    OK(mq_send(queue, "high", 4, 9));
    OK(mq_send(queue, "", 0, 9));
    EQ(ready_within(queue, 0), POLLIN);
    STREQ(take(queue), "QSIZE:7          NOTIFY:0     SIGNO:0     NOTIFY_PID:0     \n");
    FAILS(mq_send(queue, text, 1, 0), EAGAIN);
    FAILS(mq_send(queue, text, 17, 0), EMSGSIZE);
    FAILS(mq_send(queue, text, 1, 32768), EINVAL);
    FAILS(mq_receive(queue, text, 15, NULL), EMSGSIZE);
    STREQ(received(queue, 9), "high");
    STREQ(received(queue, 9), "");
    STREQ(received(queue, 1), "low");
    FAILS(mq_receive(queue, text, 16, NULL), EAGAIN);
}

TEST(name_and_mode_decide_who_opens_what) {
    umask(022);
    int writer = OK(create(O_WRONLY, 1, 16));
    EQ(fcntl(writer, F_GETFD), FD_CLOEXEC);
    FAILS(create(O_RDWR, 1, 16), EEXIST);
    FAILS(mq_receive(writer, (char[16]){0}, 16, NULL), EBADF);
    OK(mq_send(writer, "kept", 4, 0) | mq_close(writer));
    IN_CHILD (child) {
        become(USER);
        FAILS(mq_open(name, O_RDWR), EACCES);
        FAILS(mq_unlink(name), EACCES);
        int reader = OK(mq_open(name, O_RDONLY));
        FAILS(mq_send(reader, "", 0, 0), EBADF);
        STREQ(received(reader, 0), "kept");
    }
    EXITS(child, 0);
    OK(mq_unlink(name));
    FAILS(mq_open(name, O_RDONLY), ENOENT);
    FAILS(mq_open("/a/b", O_RDONLY), EACCES);
    FAILS(mq_send(make_pipe().write, "", 0, 0), EBADF);
}

TEST(sizes_are_limited) {
    FAILS(create(O_RDWR, 0, 16), EINVAL);
    become(OTHER_USER);
    FAILS(create(O_RDWR, atoi(contents("/proc/sys/fs/mqueue/msg_max")) + 1, 16), EINVAL);
    OK(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){1000, 1000}));
    FAILS(create(O_RDWR, 10, 100), EMFILE);
    for (int i = 0; i < 3; i++)
        OK(mq_close(nameless(0, 5)));
}

TEST(both_ends_wait_until_their_deadlines) {
    char text[16];
    int queue = nameless(0, 1);
    long end = now(CLOCK_REALTIME) + 2 * MILLISECOND;
    FAILS(mq_timedreceive(queue, text, 16, NULL, SPAN(end)), ETIMEDOUT);
    CHECK(now(CLOCK_REALTIME) >= end);
    OK(mq_timedsend(queue, "one", 3, 0, SPAN(end)));
    FAILS(mq_timedsend(queue, "two", 3, 0, SPAN(end)), ETIMEDOUT);
    IN_CHILD (child) {
        OK(mq_send(queue, "two", 3, 0));
        await_sleep_of(getppid());
        OK(mq_send(queue, "three", 5, 0));
    }
    EQ(ready_within(queue, -1), POLLIN);
    STREQ(received(queue, 0), "one");
    STREQ(received(queue, 0), "two");
    STREQ(received(queue, 0), "three");
    EXITS(child, 0);
}

TEST(attributes_show_the_shape_and_set_only_nonblocking) {
    struct mq_attr old, new = {.mq_flags = O_NONBLOCK, .mq_maxmsg = 9};
    int queue = nameless(0, 2);
    OK(mq_send(queue, "", 0, 0) | mq_setattr(queue, &new, &old) | mq_getattr(queue, &new));
    CHECK(old.mq_flags == 0 && old.mq_msgsize == 16 && old.mq_curmsgs == 1);
    CHECK(new.mq_flags == O_NONBLOCK && new.mq_maxmsg == 2);
    CHECK(fcntl(queue, F_GETFL) & O_NONBLOCK);
    FAILS(mq_setattr(queue, &(struct mq_attr){.mq_flags = O_APPEND}, NULL), EINVAL);
}

TEST(first_message_is_announced_once_unless_a_receiver_waits) {
    int queue = nameless(0, 3);
    struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_value.sival_int = 7};
    handle(SIGUSR1, count_signal, 0);
    OK(mq_notify(queue, &event));
    IN_CHILD (child) {
        FAILS(mq_notify(queue, &event), EBUSY);
        STREQ(received(queue, 0), "taken");
    }
    await_sleep_of(child);
    OK(mq_send(queue, "taken", 5, 0));
    EXITS(child, 0);
    EQ(signal_count, 0);
    OK(mq_send(queue, "", 0, 0));
    CHECK(last_signal.si_code == SI_MESGQ && last_signal.si_pid == getpid());
    EQ(last_signal.si_int, 7);
    received(queue, 0);
    OK(mq_send(queue, "", 0, 0));
    EQ(signal_count, 1);
}

TEST(request_for_notice_ends_with_any_close) {
    int queue = nameless(0, 1);
    struct sigevent event = {.sigev_notify = SIGEV_NONE};
    IN_CHILD (child) {
        OK(mq_notify(queue, &event));
    }
    EXITS(child, 0);
    OK(mq_notify(queue, &event));
    OK(close(dup(queue)));
    OK(mq_notify(queue, &event));
    OK(mq_notify(queue, NULL));
    OK(mq_notify(queue, &event));
}
