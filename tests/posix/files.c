// Files, pipes, locks and `poll`.
#include "../abi/support.h"
#include <dirent.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/select.h>
#include <sys/uio.h>

TEST(data_names_and_status_are_kept) {
    OK(mkdir("folder", 0750));
    OK(chdir("folder"));
    int file = make_file("old", "one two");
    OK(rename("old", "new"));
    OK(symlink("new", "link"));
    EQ(pwritev(file, (struct iovec[]){{"T", 1}, {"W", 1}}, 2, 4), 2);
    STREQ(contents("link"), "one TWo");
    OK(ftruncate(file, 3));
    EQ(stat_of("../folder/new").st_size, 3);
    EQ(stat_of(".").st_mode, S_IFDIR | 0750);
    FAILS(open("old", O_RDONLY), ENOENT);
    FAILS(open(NULL + getuid(), O_RDONLY), EFAULT);
    struct dirent **names;
    EQ(scandir(".", &names, NULL, alphasort), 4);
    STREQ(names[2]->d_name, "link");
}

TEST(a_shared_mapping_is_the_file) {
    int file = make_file("file", "abc");
    char *bytes = OK(mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    OK(close(file));
    IN_CHILD(child) { bytes[1] = 'B'; }
    EXITS(child, 0);
    STREQ(contents("file"), "aBc");
}

TEST(a_pipe_ends_when_its_last_writer_closes_or_dies) {
    struct pipe pipe = make_pipe();
    int copy = OK(dup(pipe.write));
    IN_CHILD(closer) {
        close(pipe.write), close(copy);
        pause();
    }
    IN_CHILD(victim) { pause(); }
    close(pipe.write), close(copy);
    EQ(poll(&(struct pollfd){pipe.read, POLLIN, 0}, 1, 20), 0);
    OK(kill(victim, SIGKILL));
    EQ(read(pipe.read, &(char){0}, 1), 0);
}

TEST(poll_and_select_say_which_is_ready) {
    struct pipe idle = make_pipe(), busy = make_pipe();
    IN_CHILD(child) {
        usleep(20000);
        post(busy);
    }
    struct pollfd watched[] = {{idle.read, POLLIN, 7}, {-1, POLLIN, 7}, {busy.read, POLLIN, 0}, {99, POLLIN, 0}};
    EQ(poll(watched, 3, -1), 1);
    EQ(poll(watched, 4, -1), 2);
    CHECK(!watched[0].revents && !watched[1].revents);
    CHECK(watched[2].revents == POLLIN && watched[3].revents == POLLNVAL);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(idle.read, &set);
    FD_SET(busy.read, &set);
    EQ(select(busy.read + 1, &set, 0, 0, 0), 1);
    CHECK(FD_ISSET(busy.read, &set));
}

TEST(locks_end_with_their_holder) {
    int file = make_file("file", "");
    struct pipe locked = make_pipe();
    IN_CHILD(holder) {
        OK(lockf(file, F_LOCK, 0));
        OK(flock(OK(open("file", O_RDONLY)), LOCK_EX));
        post(locked);
        pause();
    }
    await(locked);
    FAILS(lockf(file, F_TLOCK, 0), EAGAIN);
    FAILS(flock(file, LOCK_EX | LOCK_NB), EAGAIN);
    OK(kill(holder, SIGKILL));
    KILLED(holder, SIGKILL);
    OK(lockf(file, F_TLOCK, 0));
    OK(flock(file, LOCK_EX | LOCK_NB));
}

// A writer that leaked would keep the FIFO from ending.
TEST(a_kill_in_the_middle_of_open_leaks_nothing) {
    OK(mkfifo("fifo", 0600));
    int reader = OK(open("fifo", O_RDONLY | O_NONBLOCK));
    for (int round = 0; round < 30; round++) {
        struct pipe started = make_pipe();
        IN_CHILD(child) {
            for (post(started);;)
                close(OK(open("fifo", O_WRONLY)));
        }
        await(started);
        usleep(100 * round);
        OK(kill(child, SIGKILL));
        KILLED(child, SIGKILL);
        EQ(read(reader, &(char){0}, 1), 0);
    }
}
