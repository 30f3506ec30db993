// Moving data between descriptors, and pipes of packets.
#include "support.h"
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

TEST(splice_keeps_to_the_offset_that_it_is_given) {
    int from = make_file("from", "0123456789"), to = make_file("to", "......");
    struct pipe first = make_pipe(), second = make_pipe();
    off_t offset = 7;
    EQ(splice(from, &offset, first.write, NULL, 100, 0), 3);
    EQ(offset, 10);
    EQ(splice(from, NULL, first.write, NULL, 2, 0), 2);
    EQ(lseek(from, 0, SEEK_CUR), 2);
    EQ(splice(first.read, NULL, second.write, NULL, 100, 0), 5);
    offset = 4;
    EQ(splice(second.read, NULL, to, &offset, 3, 0), 3);
    EQ(splice(second.read, NULL, to, NULL, 100, 0), 2);
    STREQ(contents("to"), "01..789");
    FAILS(splice(second.read, NULL, to, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    OK(close(second.write));
    EQ(splice(second.read, NULL, to, NULL, 1, 0), 0);
}

TEST(bad_pairs_and_pointers_are_refused) {
    int file = make_file("file", "text"), appender = OK(open("file", O_WRONLY | O_APPEND));
    struct pipe pipe = make_pipe();
    void *bad = unmapped_page();
    put(pipe.write, "kept");
    FAILS(splice(file, NULL, file, NULL, 1, 0), EINVAL);
    FAILS(splice(pipe.read, NULL, pipe.write, NULL, 1, 0), EINVAL);
    FAILS(splice(pipe.read, NULL, appender, NULL, 1, 0), EINVAL);
    FAILS(splice(pipe.write, NULL, file, NULL, 1, 0), EBADF);
    FAILS(splice(pipe.read, &(off_t){0}, file, NULL, 1, 0), ESPIPE);
    FAILS(splice(pipe.read, NULL, file, bad, 1, 0), EFAULT);
    FAILS(tee(pipe.read, file, 1, 0), EINVAL);
    FAILS(sendfile(file, pipe.read, NULL, 1), EINVAL);
    FAILS(sendfile(pipe.write, file, bad, 1), EFAULT);
    FAILS(copy_file_range(file, bad, file, NULL, 1, 0), EFAULT);
    FAILS(copy_file_range(file, NULL, file, &(off_t){1}, 4, 0), EINVAL);
    FAILS(vmsplice(file, &(struct iovec){"x", 1}, 1, 0), EBADF);
    FAILS(vmsplice(pipe.write, bad, 1, 0), EFAULT);
    FAILS(vmsplice(pipe.write, &(struct iovec){bad, 1}, 1, 0), EFAULT);
    STREQ(take(pipe.read), "kept");
    handle(SIGPIPE, count_signal, 0);
    OK(close(pipe.read));
    FAILS(splice(file, NULL, pipe.write, NULL, 1, 0), EPIPE);
    EQ(signal_count, 1);
}

TEST(what_the_target_refuses_stays_in_the_pipe) {
    int file = make_file("file", "");
    struct pipe pipe = make_pipe();
    put(pipe.write, "takenleft");
    block(SIGXFSZ);
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1005, RLIM_INFINITY}));
    EQ(splice(pipe.read, NULL, file, &(off_t){1000}, 100, 0), 5);
    STREQ(take(pipe.read), "left");
}

TEST(a_full_pipe_ends_a_transfer_short) {
    enum { CAPACITY = 16 * PAGE };
    int file = make_file("file", "");
    OK(fallocate(file, 0, 0, 2 * CAPACITY));
    struct pipe first = make_pipe(), second = make_pipe();
    EQ(sendfile(first.write, file, NULL, 2 * CAPACITY), CAPACITY);
    FAILS(splice(file, NULL, first.write, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    EQ(lseek(file, 0, SEEK_CUR), CAPACITY);
    struct iovec pages = {map_anonymous(32, MAP_PRIVATE), 2 * CAPACITY};
    EQ(vmsplice(second.write, &pages, 1, 0), CAPACITY);
}

TEST(no_byte_is_lost_when_a_socket_fills) {
    enum { WORDS = 1 << 17, SIZE = WORDS * sizeof(int) };
    static int sent[WORDS], received[WORDS];
    int file = make_file("file", ""), ends[2];
    for (int index = 0; index < WORDS; index++)
        sent[index] = index;
    EQ(pwrite(file, sent, SIZE, 0), SIZE);
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    struct pipe pipe = make_pipe();
    for (size_t done = 0; done < SIZE;) {
        CHECK(sendfile(ends[0], file, NULL, SIZE) >= 0 || errno == EAGAIN);
        size_t moved = OK(splice(ends[1], NULL, pipe.write, NULL, 50001, 0));
        EQ(read(pipe.read, (char *)received + done, moved), moved);
        done += moved;
    }
    CHECK(!memcmp(sent, received, SIZE));
    put(pipe.write, "back");
    EQ(splice(pipe.read, NULL, ends[1], NULL, 100, 0), 4);
    STREQ(take(ends[0]), "back");
}

TEST(tee_leaves_its_source_alone) {
    struct pipe first = make_pipe(), second = make_pipe();
    char text[8] = "";
    EQ(vmsplice(first.write, (struct iovec[]){{"bo", 2}, {"th", 2}}, 2, 0), 4);
    EQ(tee(first.read, second.write, 100, 0), 4);
    EQ(vmsplice(second.read, &(struct iovec){text, sizeof text}, 1, 0), 4);
    STREQ(text, "both");
    STREQ(take(first.read), "both");
}

TEST(copy_file_range_copies_data_and_holes) {
    const off_t far = 300 * PAGE + 5;
    int from = make_file("from", "head"), to = make_file("to", "");
    EQ(pwrite(from, "tail", 4, far), 4);
    EQ(copy_file_range(from, NULL, to, &(off_t){1}, 2 * far, 0), far + 4);
    EQ(copy_file_range(to, &(off_t){1}, to, NULL, 1, 0), 1);
    char *copy = OK(mmap(NULL, far + 5, PROT_READ, MAP_SHARED, to, 0));
    STREQ(copy, "hhead");
    STREQ(copy + far + 1, "tail");
    EQ(copy[far], 0);
}

TEST(a_read_takes_one_packet_and_drops_its_rest) {
    int ends[2], count = 0;
    char bytes[2 * PAGE];
    OK(pipe2(ends, O_DIRECT | O_NONBLOCK));
    put(ends[1], "first");
    put(ends[1], "second");
    EQ(write(ends[1], memset(bytes, 'x', PAGE + 1), PAGE + 1), PAGE + 1);
    EQ(read(ends[0], bytes, 2), 2);
    STREQ(take(ends[0]), "second");
    EQ(read(ends[0], bytes, sizeof bytes), PAGE);
    EQ(read(ends[0], bytes, sizeof bytes), 1);
    while (write(ends[1], "x", 1) == 1)
        count++;
    EQ(count, 16);
}
