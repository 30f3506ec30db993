// Verified work on the disks of several containers, while the one called `victim` is broken.
#include "fixtures.h"
#include <dirent.h>

enum { MOST_WORKERS = 8, FILES = 8, CHUNK = 256 * KIB };

struct worker {
    pid_t pid;
    struct disk disk;
    bool is_victims;
    _Atomic long done;
    // How many of those began and ended between the victim's end and its next work.
    _Atomic long done_meanwhile;
    _Atomic bool stop;
};
static struct worker *workers;
static int count;
// One more than what the first worker had done when the victim last ended.
static _Atomic long *next_of_victim;

static bool is_victim_away(void) { return workers->done < *next_of_victim; }

// Rewrites the last area again and again. Each piece must still hold what the pass before left.
static void work_on_sectors(struct worker *me) {
    int fd = open_raw(&me->disk);
    unsigned seed = me->disk.seed;
    long start = me->disk.size - me->disk.area, round = me->disk.seed;
    for (bool is_first = true; is_first || !me->stop; is_first = false) {
        round++;
        for (long at = start, len; at < me->disk.size; at += len) {
            bool was_away = is_victim_away();
            len = PAGE * (1 + rand_r(&seed) % (CHUNK / PAGE >> rand_r(&seed) % 7));
            len = len < me->disk.size - at ? len : me->disk.size - at;
            if (!is_first)
                expect_words(fd, at, len, round - 1);
            store_words(fd, at, len, round);
            if (rand_r(&seed) % 4 == 0)
                OK(fsync(fd));
            me->done++;
            me->done_meanwhile += was_away && is_victim_away();
        }
    }
    OK(fsync(fd));
    dprintf(STDOUT_FILENO, "%ld ends with %ld\n", me->disk.seed, round);
}

static long file_size(long n) { return 1000 + n * 37777 % (300 * KIB); }

static void check_file(long n) {
    int fd = OK(open(text(DATA "/%ld", n % FILES), O_RDONLY));
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    EQ(lseek(fd, 0, SEEK_END), file_size(n));
    check_pattern(fd, 0, file_size(n), n);
    OK(close(fd));
}

static void work_on_files(struct worker *me) {
    mkdir(DATA, 0755);
    OK(mount(me->disk.path, DATA, "ext4", 0, NULL));
    for (; !me->stop; me->done++) {
        long n = me->done;
        if (n >= FILES)
            check_file(n - FILES);
        int fd = make_file(DATA "/draft", "");
        write_pattern(fd, 0, file_size(n), n);
        OK(fsync(fd));
        OK(close(fd));
        OK(rename(DATA "/draft", text(DATA "/%ld", n % FILES)));
    }
    OK(umount(DATA));
    OK(mount(me->disk.path, DATA, "ext4", 0, NULL));
    for (long n = me->done - FILES; n < me->done; n++)
        check_file(n);
    OK(umount(DATA));
}

static long progress(struct worker *worker) {
    if (waitpid(worker->pid, NULL, WNOHANG))
        FAIL("the worker on %s has ended", worker->disk.path);
    return worker->done;
}

static void await_progress(bool of_victims) {
    for (struct worker *worker = workers; worker < workers + count; worker++) {
        long goal = progress(worker) + FILES;
        if (worker->is_victims == of_victims)
            EVENTUALLY(progress(worker) >= goal);
    }
}

// The others go on for as long as it hangs.
static void hang_and_kill(void) {
    int testbed = open_testbed(0, 0);
    IN_CHILD(caller) { FAILS(ioctl(testbed, TESTBED_HANG), EIO); }
    IN_CHILD(latecomer) {
        while (ioctl(testbed, TESTBED_INCREMENT, 0) == 1)
            continue;
        EQ(errno, EIO);
    }
    for (long before = -1; before != progress(workers); await_progress(false))
        before = progress(workers);
    await_progress(false);
    kill_service("victim");
    EXITS(caller, 0);
    EXITS(latecomer, 0);
}

static void break_victim(const char *how) {
    long starts = starts_of("victim");
    if (!strcmp(how, "kill"))
        kill_service("victim");
    else if (!strcmp(how, "hang"))
        hang_and_kill();
    else
        FAILS(ioctl(open_testbed(0, 0), strcmp(how, "bug") ? TESTBED_NULL : TESTBED_BUG), EIO);
    *next_of_victim = workers->done + 1;
    await_start("victim", starts + 1);
}

static void check_that_no_other_restarted(void) {
    DIR *folder = opendir("/sys/services");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, "victim") &&
            strcmp(entry->d_name, "twin"))
            CHECK(starts_of(entry->d_name) == 1 && is_in_state(entry->d_name, "running"));
}

// HOW ROUNDS, the victim's disks, `and`, the others'. A disk with no area holds ext4.
PROGRAM(work_through_restarts) {
    workers = (struct worker *)map_anonymous(1, MAP_SHARED);
    next_of_victim = (_Atomic long *)map_anonymous(1, MAP_SHARED);
    bool is_victims = true;
    for (char **word = arguments + 2; *word && count < MOST_WORKERS; word++) {
        if (!strcmp(*word, "and")) {
            is_victims = false;
            continue;
        }
        struct worker *worker = workers + count++;
        worker->disk = find_disk(*word), worker->is_victims = is_victims;
        IN_CHILD(pid) { (worker->disk.area ? work_on_sectors : work_on_files)(worker); }
        worker->pid = pid;
    }
    for (int round = 0; round < atoi(arguments[1]); round++) {
        await_progress(true);
        if (!strncmp(arguments[0], "twin-", 5))
            disturb_twin(arguments[0] + 5, &workers->disk, round);
        else
            break_victim(arguments[0]);
    }
    await_progress(true);
    for (struct worker *worker = workers; worker < workers + count; worker++) {
        worker->stop = true;
        EXITS(worker->pid, 0);
        if (!worker->is_victims)
            CHECK(worker->done_meanwhile > 0);
    }
    check_that_no_other_restarted();
}

// Each disk must come back under the name that it had.
PROGRAM(keep_names) {
    struct disk disks[MOST_WORKERS];
    for (; arguments[count]; count++)
        disks[count] = find_disk(arguments[count]);
    restart_service("victim");
    for (struct disk *disk = disks; disk < disks + count; disk++)
        expect_words(open_raw(disk), 0, 16 * PAGE, disk->seed);
}
