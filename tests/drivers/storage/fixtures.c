#include "fixtures.h"
#include "../../devices/words.h"
#include <dirent.h>
#include <linux/fs.h>

bool is_in_state(const char *service, const char *state) {
    return !strcmp(contents(text("/sys/services/%s/state", service)), text("%s\n", state));
}

long starts_of(const char *service) {
    return atol(contents(text("/sys/services/%s/starts", service)));
}

void kill_service(const char *service) {
    OK(write_setting(text("/sys/services/%s/kill", service), "1\n"));
}

void await_start(const char *service, long starts) {
    EVENTUALLY(starts_of(service) >= starts && is_in_state(service, "running"));
    EQ(starts_of(service), starts);
}

void restart_service(const char *service) {
    long starts = starts_of(service);
    kill_service(service);
    await_start(service, starts + 1);
}

int open_testbed(int nth, int flags) { return OK(open(text("/dev/testbed%d", nth), O_RDWR | flags)); }

// The most that one call moves.
static uint64_t words[256 * KIB / 8] __attribute__((aligned(PAGE)));

static bool is_disk(const struct disk *disk) {
    int fd = open(disk->path, O_RDONLY | O_DIRECT);
    long size;
    bool matches = fd != -1 && !ioctl(fd, BLKGETSIZE64, &size) && size == disk->size &&
                   pread(fd, words, PAGE, 0) == PAGE &&
                   (!disk->area || words[1] == word(8, disk->seed));
    close(fd);
    return matches;
}

static bool look_for(struct disk *disk) {
    DIR *folder = opendir("/sys/block");
    bool found = false;
    for (struct dirent *entry; !found && (entry = readdir(folder));) {
        snprintf(disk->path, sizeof disk->path, "/dev/%.20s", entry->d_name);
        found = entry->d_name[0] != '.' && is_disk(disk);
    }
    closedir(folder);
    return found;
}

struct disk find_disk(const char *description) {
    struct disk disk;
    EQ(sscanf(description, "%ld:%ld:%ld", &disk.size, &disk.area, &disk.seed), 3);
    EVENTUALLY(look_for(&disk));
    return disk;
}

int open_raw(const struct disk *disk) { return OK(open(disk->path, O_RDWR | O_DIRECT)); }

void store_words(int fd, long offset, long len, long round) {
    CHECK(len <= (long)sizeof words);
    store(fd, words, offset, len, round);
}

void expect_words(int fd, long offset, long len, long round) {
    CHECK(len <= (long)sizeof words);
    expect(fd, memset(words, 0xee, len), offset, len, round);
}

void run_on_first_core(int priority) {
    pin_to_core(0);
    OK(sched_setscheduler(0, priority ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){priority}));
}

pid_t start_hog(int priority) {
    struct pipe ready = make_pipe();
    IN_CHILD(hog) {
        run_on_first_core(priority);
        for (post(ready);;)
            continue;
    }
    await(ready);
    return hog;
}

void end_process(pid_t pid) {
    OK(kill(pid, SIGKILL));
    KILLED(pid, SIGKILL);
}
