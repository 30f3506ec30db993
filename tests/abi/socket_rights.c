// Files and credentials that travel over Unix sockets.
#include "sockets.h"
#include <sys/resource.h>

static void send_file(int fd, const char *text, int file) {
    EQ(send_control(fd, text, SOL_SOCKET, SCM_RIGHTS, &file, sizeof file), strlen(text));
}

static int file_in(struct message *message) {
    return *(int *)control_data(message, SOL_SOCKET, SCM_RIGHTS);
}

// Sends the writing end of a pipe, and returns the other, which hangs up when that is closed.
static int send_witness(int fd) {
    struct pipe pipe = make_pipe();
    send_file(fd, "w", pipe.write);
    OK(close(pipe.write));
    EQ(events_of(pipe.read), 0);
    return pipe.read;
}

TEST(file_arrives_as_the_same_description) {
    int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};
    for (size_t i = 0; i < COUNT(types); i++) {
        struct pair pair = unix_pair(types[i]);
        int file = make_file("file", "abcdef");
        OK(lseek(file, 2, SEEK_SET));
        send_file(pair.a, "x", file);
        OK(close(file));
        int seen = file_in(receive_message(pair.b, 64, MSG_PEEK));
        int got = file_in(receive_message(pair.b, 64, MSG_CMSG_CLOEXEC));
        EQ(fcntl(seen, F_GETFD), 0);
        EQ(fcntl(got, F_GETFD), FD_CLOEXEC);
        STREQ(take(got), "cdef");
        STREQ(take(seen), "");
    }
}

TEST(files_end_a_read_of_a_stream) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.a, "a");
    send_file(pair.a, "b", pair.a);
    put(pair.a, "c");
    struct message *message = receive_message(pair.b, 64, 0);
    STREQ(message->text, "ab");
    CHECK(file_in(message) > pair.b);
    EQ(receive_message(pair.b, 64, 0)->header.msg_controllen, 0);
}

TEST(files_that_are_not_received_are_closed) {
    struct pair pair = unix_pair(SOCK_STREAM);
    int witness = send_witness(pair.a);
    STREQ(take(pair.b), "w");
    EQ(events_of(witness), POLLHUP);
    witness = send_witness(pair.a);
    EQ(receive_message(pair.b, CMSG_LEN(0), 0)->header.msg_flags, MSG_CTRUNC);
    EQ(events_of(witness), POLLHUP);
    witness = send_witness(pair.a);
    OK(close(pair.b));
    EQ(events_of(witness), POLLHUP);
    int listener = listening_socket(SOCK_STREAM, unix_address("name"), 1);
    witness = send_witness(connected_socket(SOCK_STREAM, unix_address("name")));
    OK(close(listener));
    EQ(events_of(witness), POLLHUP);
}

TEST(files_past_the_room_or_the_limit_are_left_out) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    int files[254] = {pair.a, pair.a, pair.a, -1};
    FAILS(send_control(pair.a, "x", SOL_SOCKET, SCM_RIGHTS, files, 4 * sizeof(int)), EBADF);
    FAILS(send_control(pair.a, "x", SOL_SOCKET, SCM_RIGHTS, files, sizeof files), EINVAL);
    FAILS(send_control(pair.a, "x", SOL_SOCKET, 999, files, sizeof(int)), EINVAL);
    for (int i = 0; i < 2; i++)
        OK(send_control(pair.a, "x", SOL_SOCKET, SCM_RIGHTS, files, 3 * sizeof(int)));
    struct message *message = receive_message(pair.b, CMSG_LEN(2 * sizeof(int)), 0);
    EQ(message->header.msg_flags, MSG_CTRUNC);
    EQ(CMSG_FIRSTHDR(&message->header)->cmsg_len, CMSG_LEN(2 * sizeof(int)));
    rlim_t limit = OK(dup(0)) + 2;
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}));
    message = receive_message(pair.b, 64, 0);
    EQ(message->header.msg_flags, MSG_CTRUNC);
    EQ(CMSG_FIRSTHDR(&message->header)->cmsg_len, CMSG_LEN(sizeof(int)));
}

TEST(cycle_is_collected_once_nothing_reaches_it) {
    struct pair ring = unix_pair(SOCK_STREAM), holder = unix_pair(SOCK_STREAM);
    send_file(ring.a, "a", ring.a);
    send_file(ring.a, "b", ring.b);
    int witness = send_witness(ring.a);
    send_file(holder.a, "x", ring.b);
    OK(close(ring.a));
    OK(close(ring.b));
    OK(close(OK(socket(AF_UNIX, SOCK_STREAM, 0))));
    EQ(events_of(witness), 0);
    int again = file_in(receive_message(holder.b, 64, 0));
    OK(close(file_in(receive_message(again, 64, 0))));
    OK(close(again));
    do
        OK(close(OK(socket(AF_UNIX, SOCK_STREAM, 0))));
    while (OK(poll(&(struct pollfd){witness, 0, 0}, 1, 10)) == 0);
}

TEST(deeply_nested_sockets_close) {
    struct pair inner = unix_pair(SOCK_DGRAM);
    int witness = send_witness(inner.a);
    for (int depth = 0; depth < 100; depth++) {
        struct pair outer = unix_pair(SOCK_DGRAM);
        send_file(outer.a, "x", inner.b);
        OK(close(inner.a));
        OK(close(inner.b));
        inner = outer;
    }
    EQ(events_of(witness), 0);
    OK(close(inner.b));
    await_event(witness, POLLHUP);
}

static struct ucred peer_credentials(int fd) {
    struct ucred peer;
    OK(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    return peer;
}

TEST(each_end_knows_who_made_the_other) {
    int listener = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    EQ(peer_credentials(listener).uid, (uid_t)-1);
    OK(bind_to(listener, own_address(listener)));
    OK(listen(listener, 1));
    IN_CHILD(child) {
        become(USER);
        struct ucred server = peer_credentials(connected_socket(SOCK_STREAM, own_address(listener)));
        EQ(server.pid, getppid());
        EQ(server.uid, 0);
    }
    struct ucred client = peer_credentials(OK(accept(listener, NULL, NULL)));
    EQ(client.pid, child);
    EQ(client.uid, USER);
    EXITS(child, 0);
    EQ(peer_credentials(unix_pair(SOCK_DGRAM).a).pid, getpid());
}

TEST(credentials_are_checked_and_keep_senders_apart) {
    struct pair pair = unix_pair(SOCK_STREAM);
    set_option(pair.b, SOL_SOCKET, SO_PASSCRED, 1);
    struct ucred other = {getpid(), OTHER_USER, 0};
    IN_CHILD(child) {
        become(USER);
        FAILS(send_control(pair.a, "x", SOL_SOCKET, SCM_CREDENTIALS, &other, sizeof other), EPERM);
        put(pair.a, "child");
    }
    EXITS(child, 0);
    OK(send_control(pair.a, "root", SOL_SOCKET, SCM_CREDENTIALS, &other, sizeof other));
    struct message *message = receive_message(pair.b, 64, 0);
    struct ucred *sender = control_data(message, SOL_SOCKET, SCM_CREDENTIALS);
    STREQ(message->text, "child");
    EQ(sender->pid, child);
    EQ(sender->uid, USER);
    STREQ(receive_message(pair.b, 64, 0)->text, "root");
    EQ(sender->uid, OTHER_USER);
    other.pid = child;
    FAILS(send_control(pair.a, "x", SOL_SOCKET, SCM_CREDENTIALS, &other, sizeof other), ESRCH);
}
