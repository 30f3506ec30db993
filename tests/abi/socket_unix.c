// Unix sockets: names, connections and the three types.
#include "sockets.h"

TEST(path_is_a_node_that_is_found_by_inode) {
    umask(027);
    int listener = listening_socket(SOCK_STREAM, unix_address("name"), 4);
    EQ(stat_of("name").st_mode, S_IFSOCK | 0750);
    FAILS(open("name", O_RDONLY), ENXIO);
    int other = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    FAILS(bind_to(other, unix_address("name")), EADDRINUSE);
    FAILS(bind_to(listener, unix_address("second")), EINVAL);
    FAILS(access("second", F_OK), ENOENT);
    OK(rename("name", "moved"));
    OK(symlink("moved", "link"));
    FAILS(connect_to(other, unix_address("name")), ENOENT);
    OK(connect_to(other, unix_address("link")));
    FAILS(connect_to(other, unix_address("link")), EISCONN);
    CHECK(same_address(peer_address(other), unix_address("name")));
    struct address client = {.len = sizeof client.local};
    int server = OK(accept4(listener, &client.any, &client.len, SOCK_CLOEXEC | SOCK_NONBLOCK));
    EQ(client.len, sizeof(sa_family_t));
    EQ(fcntl(server, F_GETFD), FD_CLOEXEC);
    FAILS(read(server, &client, 1), EAGAIN);
    CHECK(same_address(own_address(server), unix_address("name")));
}

TEST(connecting_says_why_it_cannot) {
    int fd = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    make_file("file", "");
    FAILS(connect_to(fd, unix_address("file")), ECONNREFUSED);
    bound_socket(SOCK_DGRAM, unix_address("datagram"));
    FAILS(connect_to(fd, unix_address("datagram")), EPROTOTYPE);
    bound_socket(SOCK_STREAM, unix_address("deaf"));
    FAILS(connect_to(fd, unix_address("deaf")), ECONNREFUSED);
    OK(close(listening_socket(SOCK_STREAM, unix_address("gone"), 1)));
    FAILS(connect_to(fd, unix_address("gone")), ECONNREFUSED);
    FAILS(listen(fd, 1), EINVAL);
    FAILS(write(fd, "x", 1), ENOTCONN);
    EQ(events_of(fd), POLLOUT | POLLHUP);
    listening_socket(SOCK_STREAM, unix_address("private"), 1);
    OK(chmod(".", 0755));
    OK(chmod("private", 0755));
    become(USER);
    FAILS(connect_to(fd, unix_address("private")), EACCES);
    FAILS(bind_to(fd, unix_address("new")), EACCES);
}

TEST(abstract_names_are_per_type_and_end_with_their_socket) {
    int first = OK(socket(AF_UNIX, SOCK_STREAM, 0)), second = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    OK(bind_to(first, own_address(first)));
    struct address name = own_address(first);
    EQ(name.len, 8);
    EQ(name.local.sun_path[0], 0);
    FAILS(bind_to(second, name), EADDRINUSE);
    bound_socket(SOCK_DGRAM, name);
    OK(close(first));
    OK(bind_to(second, name));
    OK(listen(second, 1));
    connected_socket(SOCK_STREAM, name);
}

TEST(full_backlog_makes_connect_wait) {
    struct address name = unix_address("name");
    int listener = listening_socket(SOCK_SEQPACKET, name, 0);
    EQ(events_of(listener), 0);
    connected_socket(SOCK_SEQPACKET, name);
    EQ(events_of(listener), POLLIN);
    FAILS(connect_to(OK(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)), name), EAGAIN);
    IN_CHILD(child) { put(connected_socket(SOCK_SEQPACKET, name), "late"); }
    OK(accept(listener, NULL, NULL));
    STREQ(take(OK(accept(listener, NULL, NULL))), "late");
    EXITS(child, 0);
    int orphan = connected_socket(SOCK_SEQPACKET, name);
    OK(close(listener));
    FAILS(read(orphan, &name, 1), ECONNRESET);
}

TEST(closing_a_stream_ends_it_and_reports_lost_data) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.a, "unread");
    put(pair.b, "last");
    OK(close(pair.b));
    EQ(events_of(pair.a), POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
    STREQ(take(pair.a), "last");
    FAILS(read(pair.a, &pair.b, 1), ECONNRESET);
    STREQ(take(pair.a), "");
    handle(SIGPIPE, count_signal, 0);
    FAILS(send(pair.a, "x", 1, MSG_NOSIGNAL), EPIPE);
    EQ(signal_count, 0);
    FAILS(write(pair.a, "x", 1), EPIPE);
    EQ(signal_count, 1);
}

TEST(shutting_down_reading_stops_the_peer) {
    struct pair pair = unix_pair(SOCK_STREAM);
    OK(shutdown(pair.a, SHUT_RD));
    FAILS(send(pair.b, "x", 1, MSG_NOSIGNAL), EPIPE);
    put(pair.a, "still");
    STREQ(take(pair.b), "still");
    FAILS(shutdown(pair.a, 3), EINVAL);
}

TEST(datagrams_name_their_sender_and_respect_a_peer) {
    struct address a = unix_address("a"), b = unix_address("b");
    int first = bound_socket(SOCK_DGRAM, a), second = bound_socket(SOCK_DGRAM, b);
    int nameless = OK(socket(AF_UNIX, SOCK_DGRAM, 0));
    FAILS(write(nameless, "x", 1), ENOTCONN);
    EQ(send_to(first, "one", b), 3);
    EQ(send_to(nameless, "three", b), 5);
    EQ(measure(second, FIONREAD), 3);
    CHECK(same_address(receive_message(second, 0, 0)->from, a));
    EQ(receive_message(second, 0, 0)->from.len, 0);
    OK(connect_to(second, a));
    FAILS(send_to(nameless, "x", b), EPERM);
    OK(close(first));
    FAILS(write(second, "x", 1), ECONNREFUSED);
    FAILS(write(second, "x", 1), ENOTCONN);
}

TEST(full_datagram_queue_holds_back_its_clients) {
    int server = bound_socket(SOCK_DGRAM, unix_address("log"));
    int client = connected_socket(SOCK_DGRAM | SOCK_NONBLOCK, unix_address("log"));
    EQ(events_of(client), POLLOUT);
    long count = 0;
    while (write(client, "x", 1) == 1)
        count++;
    EQ(errno, EAGAIN);
    EQ(events_of(client), 0);
    IN_CHILD(child) {
        while (count--)
            STREQ(take(server), "x");
    }
    await_event(client, POLLOUT);
    EXITS(child, 0);
}

TEST(message_longer_than_the_buffer_is_refused) {
    static char big[64 << 10];
    for (int type = SOCK_DGRAM; type <= SOCK_SEQPACKET; type += SOCK_SEQPACKET - SOCK_DGRAM) {
        struct pair pair = unix_pair(type);
        EQ(write(pair.a, big, sizeof big), sizeof big);
        set_option(pair.b, SOL_SOCKET, SO_SNDBUF, 4096);
        FAILS(write(pair.b, big, sizeof big), EMSGSIZE);
        FAILS(send(pair.b, big, 1, MSG_OOB), EOPNOTSUPP);
    }
}

TEST(datagram_socket_raises_no_sigpipe) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    OK(shutdown(pair.a, SHUT_WR));
    FAILS(write(pair.a, "x", 1), EPIPE);
    FAILS(send(pair.a, "x", 1, 0), EPIPE);
}
