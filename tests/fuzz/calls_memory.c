// The calls on mappings, and on other processes' memory.
#include "shapes.h"
#include <sys/shm.h>

#define ACCESS ONE_OF(3, 3, 3, 3, 1, 0, 2, 5, 7, 3 | PROT_GROWSDOWN)
#define SHARING ONE_OF(MAP_SHARED, MAP_PRIVATE, MAP_PRIVATE, MAP_SHARED_VALIDATE)
#define PLACING                                                                                    \
    EXACT(MAP_FIXED, MAP_FIXED, MAP_FIXED, MAP_FIXED_NOREPLACE, 0),                                \
        BITS(MAP_POPULATE, MAP_NORESERVE, MAP_LOCKED, MAP_GROWSDOWN, MAP_STACK)
#define RANGE ADDRESS, PAGES
#define ADVICE ONE_OF(0, 1, 2, 3, 4, 4, 8, 9, 10, 11, 12, 14, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25)
#define NODES OPTIONAL(RECORD(ONE_OF(1, 1, 0, 3))), ONE_OF(0, 2, 64, 65)
#define POLICY SUM(UP_TO(5), BITS(1 << 15, 1 << 14))
#define REMOTE ARRAY(3, ADDRESS, SIZE), LAST_LENGTH
#define KEY ONE_OF(0, 1, 2, 3)

const struct row memory_rows[] = {
    CALL(mmap, 30, RANGE, ACCESS, SUM(SHARING, PLACING, EXACT(MAP_ANONYMOUS)), ONE_OF(-1), ZERO),
    CALL(mmap, 30, RANGE, ACCESS, SUM(SHARING, PLACING), POOLED(FILES), EITHER(ZERO, ZERO, PAGES, SUM(EXACT(0x7fffffffffff0000, 1L << 44, -16 * PAGE), PAGES))),
    CALL(munmap, 6, RANGE),
    CALL(mprotect, 20, RANGE, ACCESS),
    CALL(mremap, 20, RANGE, PAGES, ONE_OF(0, 1, 3, 3, 5, 7), ADDRESS),
    CALL(madvise, 30, RANGE, ADVICE),
    CALL(msync, 6, RANGE, ONE_OF(1, 2, 4, 6)),
    CALL(brk, 4, EITHER(WILD, UP_TO(1L << 26))),
    CALL(mlock, 6, RANGE),
    CALL(mlock2, 6, RANGE, UP_TO(1)),
    CALL(munlock, 6, RANGE),
    CALL(mlockall, 1, ONE_OF(0, 5, 6, 6, 7)),
    CALL(munlockall, 3),
    CALL(mincore, 6, RANGE, OUTPUT),
    CALL(mseal, 1, RANGE, ZERO),
    CALL(remap_file_pages, 6, RANGE, ZERO, UP_TO(4), BITS(MAP_NONBLOCK)),
    CALL(set_mempolicy, 3, POLICY, NODES),
    CALL(get_mempolicy, 3, OUTPUT, OUTPUT, ONE_OF(0, 64, 1024), OPTIONAL(ADDRESS), UP_TO(4)),
    CALL(mbind, 6, RANGE, POLICY, NODES, UP_TO(7)),
    CALL(migrate_pages, 3, PID, ONE_OF(2, 64), RECORD(ONE_OF(1)), RECORD(ONE_OF(1))),
    CALL(move_pages, 3, PID, UP_TO(2), RECORD(ADDRESS, ADDRESS), OPTIONAL(RECORD(ZERO)), OUTPUT, BITS(2, 4)),
    CALL(process_madvise, 4, POOLED(PIDFDS), ARRAY(3, RANGE), LAST_LENGTH, ADVICE, ZERO),
    CALL(process_vm_readv, 6, PID, VECTOR, REMOTE, ZERO),
    CALL(process_vm_writev, 6, PID, VECTOR, REMOTE, ZERO),
    CALL(membarrier, 4, ONE_OF(0, 1, 2, 4, 8, 16, 32, 64, 512), ZERO, UP_TO(4)),

    RETURNS(SEGMENTS, shmget, 4, KEY, PAGES, SUM(MODE, BITS(IPC_CREAT, IPC_CREAT, IPC_EXCL, SHM_NORESERVE))),
    RETURNS(ATTACHMENTS, shmat, 10, POOLED(SEGMENTS), OPTIONAL(ADDRESS), BITS(SHM_RDONLY, SHM_RND, SHM_REMAP, SHM_REMAP, SHM_EXEC)),
    CALL(shmdt, 6, EITHER(POOLED(ATTACHMENTS), ADDRESS)),
    CALL(shmctl, 6, POOLED(SEGMENTS), ONE_OF(IPC_RMID, IPC_SET, IPC_STAT, IPC_INFO, SHM_LOCK, SHM_UNLOCK, SHM_STAT, SHM_INFO, SHM_STAT_ANY), OUTPUT),
    {0},
};
