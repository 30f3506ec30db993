// System V's shared memory.
#include "support.h"
#include <sys/shm.h>

static int new_segment(size_t size) {
    return OK(shmget(IPC_PRIVATE, size, 0600));
}

static struct shmid_ds status_of(int segment) {
    struct shmid_ds status;
    OK(shmctl(segment, IPC_STAT, &status));
    return status;
}

TEST(contents_are_shared_and_outlive_every_attachment) {
    int segment = new_segment(PAGE + 1);
    IN_CHILD (child) {
        ((char *)OK(shmat(segment, NULL, 0)))[2 * PAGE - 1] = 7;
    }
    EXITS(child, 0);
    struct shmid_ds status = status_of(segment);
    CHECK(status.shm_nattch == 0 && status.shm_segsz == PAGE + 1);
    CHECK(status.shm_cpid == getpid() && status.shm_lpid == child);
    char *view = OK(shmat(segment, NULL, SHM_RDONLY));
    EQ(view[0] + view[2 * PAGE - 1], 7);
    EQ(store_signal(view), SIGSEGV);
    FAILS(mprotect(view, PAGE, READ_WRITE), EACCES);
    OK(shmctl(segment, IPC_RMID, NULL));
}

TEST(removed_segment_goes_with_its_last_attachment) {
    key_t key = 0x54000000 | getpid();
    int segment = OK(shmget(key, PAGE, IPC_CREAT | 0600));
    struct pipe done = make_pipe();
    FAILS(shmget(key, 2 * PAGE, 0), EINVAL);
    char *first = OK(shmat(segment, NULL, 0)), name[32];
    sprintf(name, " /SYSV%08x (deleted)\n", key);
    CHECK(strstr(contents("/proc/self/maps"), name));
    OK(shmctl(segment, IPC_RMID, NULL));
    FAILS(shmget(key, PAGE, 0), ENOENT);
    IN_CHILD (child) {
        await(done);
    }
    char *second = OK(shmat(segment, NULL, 0));
    *first = 5;
    EQ(*second, 5);
    EQ(status_of(segment).shm_nattch, 3);
    EQ(status_of(segment).shm_perm.mode, SHM_DEST | 0600);
    OK(shmdt(first) | munmap(second, PAGE));
    EQ(status_of(segment).shm_nattch, 1);
    post(done);
    EXITS(child, 0);
    FAILS(shmat(segment, NULL, 0), EINVAL);
    FAILS(shmctl(segment, IPC_STAT, &(struct shmid_ds){0}), EINVAL);
}

TEST(address_is_rounded_and_replaces_only_on_request) {
    int segment = new_segment(3 * PAGE);
    char *place = map_anonymous(3, MAP_SHARED);
    FAILS(shmdt(place), EINVAL);
    FAILS(shmat(segment, place, 0), EINVAL);
    FAILS(shmat(segment, place + 1, SHM_REMAP), EINVAL);
    FAILS(shmat(segment, NULL, SHM_REMAP), EINVAL);
    EQ(shmat(segment, place + 1, SHM_REMAP | SHM_RND), place);
    OK(mmap(place + PAGE, PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    FAILS(shmdt(place + 2 * PAGE), EINVAL);
    OK(shmdt(place));
    EQ(load_signal(place), SIGSEGV);
    EQ(load_signal(place + PAGE), 0);
    EQ(load_signal(place + 2 * PAGE), SIGSEGV);
    CHECK(labs(status_of(segment).shm_dtime - time(NULL)) < 60);
    OK(shmctl(segment, IPC_RMID, NULL));
}

TEST(segments_are_listed_locked_and_guarded) {
    struct shm_info totals;
    struct shminfo limits;
    struct shmid_ds status;
    int segment = OK(shmget(IPC_PRIVATE, 2 * PAGE, 0604)), found = 0;
    *(char *)OK(shmat(segment, NULL, 0)) = 1;
    OK(shmctl(segment, SHM_LOCK, NULL));
    EQ(status_of(segment).shm_perm.mode, SHM_LOCKED | 0604);
    OK(shmctl(segment, SHM_UNLOCK, NULL));
    for (int index = OK(shmctl(0, SHM_INFO, (void *)&totals)); index >= 0; index--)
        found += shmctl(index, SHM_STAT, &status) == segment;
    CHECK(found == 1 && totals.used_ids >= 1 && totals.shm_tot >= 2 && totals.shm_rss >= 1);
    OK(shmctl(0, IPC_INFO, (void *)&limits));
    CHECK(limits.shmmin == 1 && limits.shmmni == 4096);
    EQ(strtoul(contents("/proc/sys/kernel/shmmax"), NULL, 10), limits.shmmax);
    FAILS(shmget(IPC_PRIVATE, 0, 0600), EINVAL);
    IN_CHILD (child) {
        become(USER);
        FAILS(shmat(segment, NULL, 0), EACCES);
        FAILS(shmat(segment, NULL, SHM_RDONLY | SHM_EXEC), EACCES);
        FAILS(shmctl(segment, SHM_LOCK, NULL), EPERM);
        OK(shmat(segment, NULL, SHM_RDONLY));
    }
    EXITS(child, 0);
    OK(shmctl(segment, IPC_RMID, NULL));
}

GUEST_TEST(memory_of_removed_segments_is_freed) {
    struct shm_info before, after;
    OK(shmctl(0, SHM_INFO, (void *)&before));
    IN_CHILD (child) {
        int segment = new_segment(64 * PAGE);
        memset(OK(shmat(segment, NULL, 0)), 1, 64 * PAGE);
        OK(shmctl(segment, IPC_RMID, NULL));
    }
    EXITS(child, 0);
    OK(shmctl(0, SHM_INFO, (void *)&after));
    CHECK(after.used_ids == before.used_ids && after.shm_rss == before.shm_rss);
}
