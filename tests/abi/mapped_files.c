// Mappings of files, and their coherence with read, write and truncation.
#include "support.h"

static char *map_file(int fd, int pages, int sharing) {
    return OK(mmap(NULL, pages * PAGE, READ_WRITE, sharing, fd, 0));
}

// Page n is filled with the letter 'a' + n.
static int lettered_file(int pages) {
    int fd = make_file("file", "");
    char page[PAGE];
    for (int n = 0; n < pages; n++)
        EQ(pwrite(fd, memset(page, 'a' + n, PAGE), PAGE, n * PAGE), PAGE);
    return fd;
}

TEST(shared_mapping_is_coherent_with_read_and_write) {
    int fd = make_file("file", "hello");
    char *mapped = map_file(fd, 1, MAP_SHARED);
    mapped[0] = 'j';
    STREQ(contents("file"), "jello");
    EQ(pwrite(fd, "y!", 2, 4), 2);
    STREQ(mapped, "jelly!");
    OK(msync(mapped, PAGE, MS_SYNC));
}

TEST(shared_mappings_in_two_processes_see_each_other) {
    char *mapped = map_file(make_file("file", "old"), 1, MAP_SHARED);
    STREQ(mapped, "old");
    IN_CHILD (child) {
        memcpy(map_file(OK(open("file", O_RDWR)), 1, MAP_SHARED), "new", 3);
    }
    EXITS(child, 0);
    STREQ(mapped, "new");
}

TEST(private_mapping_follows_the_file_until_written) {
    int fd = lettered_file(2);
    char *mapped = map_file(fd, 2, MAP_PRIVATE);
    mapped[0] = 'X';
    EQ(mapped[PAGE], 'b');
    EQ(contents("file")[0], 'a');
    EQ(pwrite(fd, "1", 1, 1) + pwrite(fd, "2", 1, PAGE), 2);
    CHECK(mapped[1] == 'a' && mapped[PAGE] == '2');
    OK(madvise(mapped, PAGE, MADV_DONTNEED));
    CHECK(mapped[0] == 'a' && mapped[1] == '1');
}

TEST(offset_survives_splitting_and_moving) {
    char *mapped = OK(mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, lettered_file(8), PAGE));
    OK(munmap(mapped, PAGE));
    char *moved = OK(mremap(mapped + PAGE, PAGE, 5 * PAGE, MREMAP_MAYMOVE));
    CHECK(moved[0] == 'c' && moved[4 * PAGE] == 'g' && mapped[2 * PAGE] == 'd');
}

TEST(mapping_outlives_its_descriptor_and_name) {
    int fd = lettered_file(2);
    char *mapped = map_file(fd, 2, MAP_SHARED);
    OK(close(fd));
    OK(unlink("file"));
    EQ(mapped[PAGE], 'b');
}

TEST(read_and_write_accept_an_untouched_mapping_of_the_same_file) {
    int fd = lettered_file(6);
    char *shared = map_file(fd, 6, MAP_SHARED), *private = map_file(fd, 6, MAP_PRIVATE);
    EQ(pread(fd, shared + PAGE, PAGE, 0), PAGE);
    EQ(pwrite(fd, shared + 2 * PAGE, PAGE, 3 * PAGE), PAGE);
    EQ(pread(fd, private + 4 * PAGE, 2 * PAGE, 0), 2 * PAGE);
    const char *file = contents("file");
    CHECK(file[PAGE] == 'a' && file[3 * PAGE] == 'c' && file[5 * PAGE] == 'f');
    EQ(private[5 * PAGE], 'a');
}

TEST(page_past_the_end_gives_sigbus_until_the_file_grows) {
    int fd = make_file("file", "x");
    char *mapped = map_file(fd, 2, MAP_SHARED);
    EQ(mapped[PAGE - 1], 0);
    EQ(load_signal(mapped + PAGE), SIGBUS);
    FAILS(write(make_pipe().write, mapped + PAGE, 1), EFAULT);
    OK(ftruncate(fd, 2 * PAGE));
    mapped[PAGE] = 'y';
    EQ(contents("file")[PAGE], 'y');
}

TEST(truncation_takes_pages_out_of_every_mapping) {
    int fd = lettered_file(2);
    char *shared = map_file(fd, 2, MAP_SHARED), *private = map_file(fd, 2, MAP_PRIVATE);
    shared[PAGE] = private[PAGE] = 'X';
    OK(ftruncate(fd, 10));
    EQ(load_signal(shared + PAGE), SIGBUS);
    EQ(load_signal(private + PAGE), SIGBUS);
    CHECK(shared[9] == 'a' && shared[10] == 0);
    OK(ftruncate(fd, 2 * PAGE));
    EQ(shared[PAGE], 0);
}

TEST(open_mode_limits_the_mapping) {
    lettered_file(1);
    int reader = OK(open("file", O_RDONLY)), writer = OK(open("file", O_WRONLY));
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, writer, 0), EACCES);
    FAILS(mprotect(OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0)), 1, READ_WRITE), EACCES);
    EQ(++*map_file(reader, 1, MAP_PRIVATE), 'b');
}

TEST(only_files_and_dev_zero_can_be_mapped) {
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, 99, 0), EBADF);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, make_pipe().read, 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open(".", O_RDONLY), 0), ENODEV);
    EQ(++*map_file(OK(open("/dev/zero", O_RDWR)), 1, MAP_PRIVATE), 1);
}
