// Sealing, moving and rearranging mappings, and their memory policies.
#include "support.h"
#include <linux/mempolicy.h>
#include <sys/mount.h>
#include <sys/uio.h>

#ifndef SYS_mseal
#define SYS_mseal 462
#endif
enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, DROPPABLE = 8 };

GUEST_TEST(sealed_mapping_cannot_be_changed) {
    char *area = map_anonymous(3, MAP_PRIVATE), *sealed = area + PAGE, *other = area + 2 * PAGE;
    *sealed = 1;
    OK(mprotect(sealed, PAGE, PROT_READ));
    OK(syscall(SYS_mseal, sealed, 1L, 0L));
    FAILS(munmap(area, 3 * PAGE), EPERM);
    FAILS(mprotect(sealed, PAGE, READ_WRITE), EPERM);
    FAILS(mmap(sealed, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
    FAILS(mremap(sealed, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EPERM);
    FAILS(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, sealed), EPERM);
    FAILS(madvise(sealed, PAGE, MADV_DONTNEED), EPERM);
    IN_CHILD (child) {
        FAILS(munmap(sealed, PAGE), EPERM);
    }
    EXITS(child, 0);
    EQ(*sealed + *area, 1);
    OK(munmap(area, PAGE));
    FAILS(syscall(SYS_mseal, area, 2L * PAGE, 0L), ENOMEM);
    FAILS(syscall(SYS_mseal, sealed + 1, 1L, 0L), EINVAL);
    FAILS(syscall(SYS_mseal, sealed, 1L, 1L), EINVAL);
}

GUEST_TEST(droppable_memory_is_wiped_by_fork) {
    char *page = OK(mmap(NULL, PAGE, READ_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0));
    *page = 1;
    IN_CHILD (child) {
        _exit(*page);
    }
    EXITS(child, 0);
}

TEST(mremap_can_leave_an_empty_mapping_or_make_a_second) {
    char *old = map_anonymous(1, MAP_PRIVATE), *shared = map_anonymous(1, MAP_SHARED);
    *old = *shared = 7;
    EQ(*(char *)OK(mremap(old, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL)), 7);
    EQ(*old, 0);
    ++*(char *)OK(mremap(shared, 0, PAGE, MREMAP_MAYMOVE));
    EQ(*shared, 8);
    FAILS(mremap(old, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
    FAILS(mremap(old, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL), EINVAL);
}

TEST(remap_file_pages_rearranges_a_shared_mapping) {
    char *area = map_anonymous(3, MAP_SHARED);
    area[2 * PAGE] = 9;
    OK(remap_file_pages(area, PAGE, 0, 2, 0));
    EQ(*(volatile char *)area, 9);
    FAILS(remap_file_pages(area, PAGE, PROT_READ, 0, 0), EINVAL);
    FAILS(remap_file_pages(area, 0, 0, 0, 0), EINVAL);
    FAILS(remap_file_pages(map_anonymous(1, MAP_PRIVATE), PAGE, 0, 0, 0), EINVAL);
}

TEST(shared_validate_refuses_unknown_flags) {
    int file = make_file("file", "x");
    EQ(*(char *)OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE, file, 0)), 'x');
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 0x200000, file, 0), EOPNOTSUPP);
#ifdef __x86_64__
    CHECK((size_t)OK(mmap(NULL, PAGE, PROT_READ, ANONYMOUS | MAP_32BIT, -1, 0)) < 1UL << 31);
#endif
}

static void check_policy(void *address, int mode, long nodes) {
    int found = -1;
    long mask[2] = {-1, -1};
    OK(syscall(SYS_get_mempolicy, &found, mask, 129L, address, address ? MPOL_F_ADDR : 0L));
    EQ(found, mode);
    EQ(mask[0], nodes);
    EQ(mask[1], 0);
}

GUEST_TEST(thread_policy_is_kept_and_inherited) {
    long first = 1, second = 2, allowed = 0;
    check_policy(NULL, MPOL_DEFAULT, 0);
    OK(syscall(SYS_get_mempolicy, NULL, &allowed, 65L, NULL, (long)MPOL_F_MEMS_ALLOWED));
    EQ(allowed, 1);
    OK(syscall(SYS_set_mempolicy, MPOL_BIND, &first, 2L));
    IN_CHILD (child) {
        check_policy(NULL, MPOL_BIND, 1);
    }
    EXITS(child, 0);
    OK(syscall(SYS_set_mempolicy, MPOL_PREFERRED, NULL, 0L));
    check_policy(NULL, MPOL_LOCAL, 0);
    FAILS(syscall(SYS_set_mempolicy, MPOL_BIND, &second, 64L), EINVAL);
    FAILS(syscall(SYS_set_mempolicy, MPOL_DEFAULT, &first, 64L), EINVAL);
    FAILS(syscall(SYS_set_mempolicy, 99, &first, 64L), EINVAL);
    FAILS(syscall(SYS_set_mempolicy, MPOL_BIND, unmapped_page(), 64L), EFAULT);
    FAILS(syscall(SYS_get_mempolicy, unmapped_page(), NULL, 0L, NULL, 0L), EFAULT);
    FAILS(syscall(SYS_get_mempolicy, NULL, unmapped_page(), 64L, NULL, 0L), EFAULT);
}

GUEST_TEST(mbind_sets_the_policy_of_a_range) {
    char *area = map_anonymous(2, MAP_PRIVATE);
    long first = 1, page = PAGE;
    int node = -1;
    OK(syscall(SYS_mbind, area, page, (long)MPOL_INTERLEAVE, &first, 64L, MPOL_MF_MOVE));
    check_policy(area, MPOL_INTERLEAVE, 1);
    check_policy(area + PAGE, MPOL_DEFAULT, 0);
    OK(syscall(SYS_get_mempolicy, &node, NULL, 0L, area, (long)MPOL_F_ADDR | MPOL_F_NODE));
    EQ(node, 0);
    FAILS(syscall(SYS_mbind, unmapped_page(), page, (long)MPOL_BIND, &first, 64L, 0), EFAULT);
    FAILS(syscall(SYS_mbind, area, page, (long)MPOL_BIND, unmapped_page(), 64L, 0), EFAULT);
    FAILS(syscall(SYS_mbind, area + 1, page, (long)MPOL_BIND, &first, 64L, 0), EINVAL);
}

GUEST_TEST(every_page_is_on_the_first_node) {
    char *area = map_anonymous(2, MAP_PRIVATE);
    void *pages[] = {area, area + PAGE, unmapped_page()};
    int status[3], first[] = {0}, absent[] = {9};
    long mask = 1;
    *area = 1;
    OK(syscall(SYS_move_pages, 0, 3L, pages, NULL, status, 0));
    EQ(status[0], 0);
    CHECK(status[1] == -ENOENT || status[1] == -EFAULT);
    EQ(status[2], -EFAULT);
    EQ(syscall(SYS_move_pages, getpid(), 1L, pages, first, status, MPOL_MF_MOVE), 0);
    FAILS(syscall(SYS_move_pages, 0, 1L, pages, absent, status, 0), ENODEV);
    FAILS(syscall(SYS_move_pages, 0, 1L, pages[2], NULL, status, 0), EFAULT);
    FAILS(syscall(SYS_move_pages, 0, 1L, pages, NULL, pages[2], 0), EFAULT);
    EQ(syscall(SYS_migrate_pages, 0, 64L, &mask, &mask), 0);
    FAILS(syscall(SYS_migrate_pages, 0, 64L, &mask, NULL), EINVAL);
    FAILS(syscall(SYS_migrate_pages, 0, 64L, pages[2], &mask), EFAULT);
}

GUEST_TEST(process_madvise_gives_only_harmless_advice) {
    struct iovec ranges[] = {{map_anonymous(2, MAP_PRIVATE), 2 * PAGE}, {unmapped_page(), PAGE}};
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    int target = OK(syscall(SYS_pidfd_open, child, 0));
    EQ(syscall(SYS_process_madvise, target, ranges, 2L, MADV_COLD, 0), 2 * PAGE);
    FAILS(syscall(SYS_process_madvise, target, ranges + 1, 1L, MADV_COLD, 0), ENOMEM);
    FAILS(syscall(SYS_process_madvise, target, ranges, 1L, MADV_DONTNEED, 0), EINVAL);
    FAILS(syscall(SYS_process_madvise, target, ranges[1].iov_base, 1L, MADV_COLD, 0), EFAULT);
    FAILS(syscall(SYS_process_madvise, make_pipe().read, ranges, 1L, MADV_COLD, 0), EBADF);
    become(USER);
    FAILS(syscall(SYS_process_madvise, target, ranges, 1L, MADV_COLD, 0), EACCES);
}

GUEST_TEST(mapping_from_a_noexec_mount_cannot_become_executable) {
    OK(mkdir("mount", 0755));
    OK(mount("none", "mount", "tmpfs", MS_NOEXEC, NULL));
    char *page = OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, make_file("mount/file", "x"), 0));
    OK(umount2("mount", MNT_DETACH));
    FAILS(mprotect(page, PAGE, PROT_READ | PROT_EXEC), EACCES);
}
