// Pipes and FIFOs.
#include "support.h"
#include <limits.h>
#include <sys/ioctl.h>

TEST(data_comes_before_end_of_file) {
    struct pipe pipe = make_pipe();
    int waiting;
    put(pipe.write, "one");
    put(pipe.write, "two");
    OK(close(pipe.write));
    OK(ioctl(pipe.read, FIONREAD, &waiting));
    EQ(waiting, 6);
    FAILS(lseek(pipe.read, 0, SEEK_SET), ESPIPE);
    STREQ(take(pipe.read), "onetwo");
    STREQ(take(pipe.read), "");
}

TEST(write_without_a_reader_gives_sigpipe_and_epipe) {
    struct pipe pipe = make_pipe();
    OK(close(pipe.read));
    IN_CHILD (child) {
        post(pipe);
    }
    KILLED(child, SIGPIPE);
    signal(SIGPIPE, SIG_IGN);
    FAILS(write(pipe.write, "x", 1), EPIPE);
}

TEST(nonblocking_ends_give_eagain_at_empty_and_full) {
    static char bytes[100000];
    int ends[2];
    OK(pipe2(ends, O_NONBLOCK));
    FAILS(read(ends[0], bytes, 1), EAGAIN);
    EQ(fcntl(ends[1], F_GETPIPE_SZ), 65536);
    EQ(write(ends[1], bytes, sizeof bytes), 65536);
    FAILS(write(ends[1], bytes, 1), EAGAIN);
    FAILS(fcntl(ends[1], F_SETPIPE_SZ, PAGE), EBUSY);
    EQ(fcntl(ends[1], F_SETPIPE_SZ, 100000), 131072);
    EQ(write(ends[1], bytes, PAGE), PAGE);
}

TEST(one_large_write_arrives_whole_and_in_order) {
    static unsigned char bytes[500000];
    struct pipe pipe = make_pipe();
    IN_CHILD (writer) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = i % 251;
        EQ(write(pipe.write, bytes, sizeof bytes), sizeof bytes);
    }
    OK(close(pipe.write));
    size_t total = 0;
    for (ssize_t got; (got = OK(read(pipe.read, bytes, 9999)));)
        for (ssize_t i = 0; i < got; i++)
            EQ(bytes[i], total++ % 251);
    EQ(total, sizeof bytes);
    EXITS(writer, 0);
}

TEST(small_writes_never_interleave) {
    struct pipe pipe = make_pipe();
    char record[PIPE_BUF - 1];
    for (int letter = 'a'; letter < 'd'; letter++) {
        IN_CHILD (writer) {
            for (int i = 0; i < 30; i++)
                EQ(write(pipe.write, memset(record, letter, sizeof record), sizeof record),
                   sizeof record);
        }
    }
    OK(close(pipe.write));
    FILE *stream = fdopen(pipe.read, "r");
    int records = 0;
    for (; fread(record, sizeof record, 1, stream); records++)
        CHECK(!memcmp(record, record + 1, sizeof record - 1));
    EQ(records, 90);
}

TEST(blocked_writer_dies_when_the_reader_leaves) {
    static char bytes[200000];
    struct pipe pipe = make_pipe();
    IN_CHILD (writer) {
        OK(close(pipe.read));
        OK(write(pipe.write, bytes, sizeof bytes));
    }
    await(pipe);
    OK(close(pipe.read));
    KILLED(writer, SIGPIPE);
}

TEST(ping_pong_loses_no_wakeup) {
    struct pipe ping = make_pipe(), pong = make_pipe();
    IN_CHILD (child) {
        for (int i = 0; i < 300; i++) {
            await(ping);
            post(pong);
        }
    }
    for (int i = 0; i < 300; i++) {
        post(ping);
        await(pong);
    }
    EXITS(child, 0);
}

TEST(fifo_open_waits_for_the_other_end) {
    OK(mkfifo("fifo", 0644));
    EQ(stat_of("fifo").st_mode, S_IFIFO | 0644);
    IN_CHILD (writer) {
        put(OK(open("fifo", O_WRONLY)), "text");
    }
    STREQ(contents("fifo"), "text");
    EXITS(writer, 0);
}

TEST(nonblocking_fifo_writer_needs_a_reader) {
    OK(mkfifo("fifo", 0644));
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    int reader = OK(open("fifo", O_RDONLY | O_NONBLOCK));
    STREQ(take(reader), "");
    put(OK(open("fifo", O_WRONLY | O_NONBLOCK)), "text");
    STREQ(take(reader), "text");
}
