// What sending and receiving have in common on every kind of socket.
#include "sockets.h"
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

static void on_streams(void (*check)(struct pair)) {
    check(unix_pair(SOCK_STREAM));
    check(tcp_pair());
}

static struct pair udp_pair(void) {
    int server = bound_socket(SOCK_DGRAM, ip_address("127.0.0.1", 0));
    return (struct pair){connected_socket(SOCK_DGRAM, own_address(server)), server};
}

static void on_messages(void (*check)(struct pair)) {
    check(unix_pair(SOCK_DGRAM));
    check(unix_pair(SOCK_SEQPACKET));
    check(udp_pair());
}

static void move_much(struct pair pair) {
    enum { PAGES = 300, SIZE = PAGES * PAGE };
    unsigned *from = (unsigned *)map_anonymous(PAGES, MAP_PRIVATE);
    char *into = map_anonymous(PAGES, MAP_PRIVATE);
    // The last pages are untouched on both sides.
    for (unsigned i = 0; i < SIZE / 8; i++)
        from[i] = i;
    set_option(pair.a, SOL_SOCKET, SO_SNDBUF, 50000);
    IN_CHILD(child) {
        struct iovec parts[] = {{from, 7}, {(char *)from + 7, SIZE - 7}};
        EQ(writev(pair.a, parts, 2), SIZE);
    }
    struct iovec parts[] = {{into, 100001}, {into + 100001, SIZE - 100001}};
    EQ(recvmsg(pair.b, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_WAITALL), SIZE);
    EQ(memcmp(from, into, SIZE), 0);
    EXITS(child, 0);
}

TEST(stream_carries_more_than_its_buffers_hold) {
    on_streams(move_much);
}

static void peek(struct pair pair) {
    char text[8] = "";
    put(pair.a, "abcdef");
    EQ(recv(pair.b, text, 4, MSG_PEEK), 4);
    STREQ(text, "abcd");
    EQ(measure(pair.b, FIONREAD), 6);
    STREQ(take(pair.b), "abcdef");
    FAILS(recv(pair.b, text, 1, MSG_DONTWAIT), EAGAIN);
    EQ(read(pair.b, text, 0), 0);
    FAILS(pread(pair.b, text, 1, 0), ESPIPE);
}

TEST(peek_leaves_the_data) {
    on_streams(peek);
    on_messages(peek);
}

static void keep_boundaries(struct pair pair) {
    static char big[6000];
    char head[3] = "", tail[8] = "";
    EQ(writev(pair.a, (struct iovec[]){{"ab", 2}, {"cde", 3}}, 2), 5);
    EQ(writev(pair.a, (struct iovec[]){{big, sizeof big}, {big, sizeof big}}, 2), 2 * sizeof big);
    EQ(send(pair.a, "", 0, MSG_EOR), 0);
    EQ(write(pair.a, big, 100), 100);
    EQ(readv(pair.b, (struct iovec[]){{head, 2}, {tail, 7}}, 2), 5);
    STREQ(tail, "cde");
    EQ(recv(pair.b, head, 1, MSG_TRUNC), 2 * sizeof big);
    EQ(recv(pair.b, head, 1, 0), 0);
    EQ(receive_message(pair.b, 0, 0)->header.msg_flags, MSG_TRUNC);
    EQ(events_of(pair.b), POLLOUT);
}

TEST(messages_keep_their_boundaries) {
    on_messages(keep_boundaries);
}

static void batch(struct pair pair) {
    char texts[3][8] = {"one", "three"};
    struct iovec parts[] = {{texts[0], 3}, {texts[1], 5}, {texts[2], 7}};
    struct mmsghdr all[3] = {0};
    for (int i = 0; i < 3; i++)
        all[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    EQ(sendmmsg(pair.a, all, 2, 0), 2);
    EQ(all[1].msg_len, 5);
    memset(texts, 0, sizeof texts);
    all[1].msg_len = 0;
    EQ(recvmmsg(pair.b, all, 3, MSG_WAITFORONE, NULL), 2);
    EQ(all[1].msg_len, 5);
    STREQ(texts[1], "three");
    EQ(sendmmsg(pair.a, all, 2, 0), 2);
    EQ(recvmmsg(pair.b, all, 3, 0, &(struct timespec){0, 0}), 1);
}

TEST(batches_move_several_messages) {
    on_messages(batch);
}

static void urgent(struct pair pair) {
    char byte;
    FAILS(recv(pair.b, &byte, 1, MSG_OOB), EINVAL);
    EQ(send(pair.a, "ab!", 3, MSG_OOB), 3);
    put(pair.a, "cd");
    await_event(pair.b, POLLPRI);
    EQ(sockatmark(pair.b), 0);
    STREQ(take(pair.b), "ab");
    EQ(sockatmark(pair.b), 1);
    EQ(recv(pair.b, &byte, 1, MSG_OOB), 1);
    EQ(byte, '!');
    FAILS(recv(pair.b, &byte, 1, MSG_OOB), EINVAL);
    STREQ(take(pair.b), "cd");
    set_option(pair.b, SOL_SOCKET, SO_OOBINLINE, 1);
    EQ(send(pair.a, "e?", 2, MSG_OOB), 2);
    await_event(pair.b, POLLPRI);
    STREQ(take(pair.b), "e");
    STREQ(take(pair.b), "?");
}

TEST(urgent_byte_stands_apart) {
    on_streams(urgent);
}

static void time_out(struct pair pair) {
    struct timeval limit = {0, 20000}, long_limit = {100, 0};
    OK(setsockopt(pair.b, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
    long start = now(CLOCK_MONOTONIC);
    FAILS(read(pair.b, &limit, 1), EAGAIN);
    CHECK(now(CLOCK_MONOTONIC) - start >= 15 * MILLISECOND);
    OK(setsockopt(pair.b, SOL_SOCKET, SO_RCVTIMEO, &long_limit, sizeof long_limit));
    handle(SIGALRM, count_signal, SA_RESTART);
    tick_every(5000);
    FAILS(read(pair.b, &limit, 1), EINTR);
    tick_every(0);
}

TEST(timeout_ends_a_wait_and_forbids_a_restart) {
    on_streams(time_out);
    on_messages(time_out);
    struct pair pair = unix_pair(SOCK_STREAM);
    OK(setsockopt(pair.a, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 10000}, 16));
    fill(pair.a);
    FAILS(write(pair.a, "x", 1), EAGAIN);
}

static void edges(struct pair pair) {
    int set = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN | EPOLLET, {0}};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, pair.b, &event));
    for (int i = 0; i < 2; i++) {
        EQ(epoll_wait(set, &event, 1, 0), 0);
        put(pair.a, "x");
        EQ(epoll_wait(set, &event, 1, -1), 1);
    }
}

TEST(each_arrival_is_an_edge) {
    on_streams(edges);
    on_messages(edges);
}

static void drain(struct pair pair) {
    set_option(pair.a, SOL_SOCKET, SO_SNDBUF, 50000);
    long sent = fill(pair.a);
    IN_CHILD(child) {
        static char block[4096];
        while (sent > 0)
            sent -= OK(read(pair.b, block, sizeof block));
    }
    await_event(pair.a, POLLOUT);
    EXITS(child, 0);
}

TEST(reading_makes_a_full_socket_writable) {
    on_streams(drain);
    drain(unix_pair(SOCK_DGRAM));
    drain(unix_pair(SOCK_SEQPACKET));
}

static void send_from_file(struct pair pair) {
    off_t offset = 2;
    EQ(sendfile(pair.a, make_file("file", "abcdef"), &offset, 100), 4);
    STREQ(take(pair.b), "cdef");
}

TEST(sendfile_writes_to_a_socket) {
    on_streams(send_from_file);
}

static void bad_data(struct pair pair) {
    void *bad = unmapped_page();
    struct iovec part = {bad, 4};
    struct mmsghdr header = {{.msg_iov = &part, .msg_iovlen = 1}, 0};
    FAILS(send(pair.a, bad, 4, 0), EFAULT);
    FAILS(sendmsg(pair.a, &header.msg_hdr, 0), EFAULT);
    FAILS(sendmmsg(pair.a, &header, 1, 0), EFAULT);
    EQ(events_of(pair.b), POLLOUT);
    for (int i = 0; i < 3; i++)
        put(pair.a, "data");
    FAILS(recv(pair.b, bad, 4, 0), EFAULT);
    FAILS(recvmsg(pair.b, &header.msg_hdr, 0), EFAULT);
    FAILS(recvmmsg(pair.b, &header, 1, 0, NULL), EFAULT);
}

TEST(bad_pointers_give_efault) {
    on_streams(bad_data);
    on_messages(bad_data);
    void *bad = unmapped_page();
    struct pair pair = udp_pair();
    struct address name = {.len = sizeof name.local};
    FAILS(socketpair(AF_UNIX, SOCK_STREAM, 0, bad), EFAULT);
    EQ(OK(dup(0)), pair.a + 1);
    FAILS(bind(pair.a, bad, 16), EFAULT);
    FAILS(connect(pair.a, bad, 16), EFAULT);
    FAILS(sendto(pair.a, "x", 1, 0, bad, 16), EFAULT);
    FAILS(getsockname(pair.a, bad, &name.len), EFAULT);
    FAILS(getpeername(pair.a, &name.any, bad), EFAULT);
    FAILS(setsockopt(pair.a, SOL_SOCKET, SO_SNDBUF, bad, 4), EFAULT);
    FAILS(getsockopt(pair.a, SOL_SOCKET, SO_SNDBUF, bad, &name.len), EFAULT);
    FAILS(getsockopt(pair.a, SOL_SOCKET, SO_SNDBUF, &name, bad), EFAULT);
    FAILS(sendmsg(pair.a, bad, 0), EFAULT);
    FAILS(sendmsg(pair.a, &(struct msghdr){.msg_control = bad, .msg_controllen = 16}, 0), EFAULT);
    FAILS(recvmsg(pair.b, bad, 0), EFAULT);
    FAILS(sendmmsg(pair.a, bad, 1, 0), EFAULT);
    FAILS(recvmmsg(pair.b, &(struct mmsghdr){0}, 1, 0, bad), EFAULT);
    FAILS(ioctl(pair.b, FIONREAD, bad), EFAULT);
    put(pair.a, "x");
    FAILS(recvfrom(pair.b, &name, 1, 0, bad, &name.len), EFAULT);
    int listener = listening_socket(SOCK_STREAM, unix_address("name"), 1);
    connected_socket(SOCK_STREAM, unix_address("name"));
    FAILS(accept(listener, bad, &name.len), EFAULT);
}
