// Trees for one kernel to write and another to read: see xtask/src/test/disk/exchange.rs.
#include "disk.h"
#include <dirent.h>
#include <limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

static const char *UNUSUAL[] = {"naïve", "日本語のファイル", "🙂", "\xff\xfe not UTF-8", "new\nline", " "};
static const long SIZES[] = {0, 1, 1023, 1024, 4095, 4097, 12 * 4096 + 1, 3 * MIB + 5};
// On both sides of where each kind of indirect block begins, and of 2 and 4 GiB.
static const long ISLANDS[] = {0,       268 * KIB, 1036 * 4 * KIB, 65804 * KIB,
                               2 * GIB, 4 * GIB,   4 * GIB + 4144 * KIB};

static const char *repeated(char letter, int count) {
    return memset((char *)text("%*s", count, ""), letter, count);
}

static void write_file(const char *path, long size, unsigned seed) {
    int fd = OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    write_pattern(fd, 0, size, seed);
    OK(close(fd));
}

static const char *crowded(int index) { return text("crowd/entry-%d-%x", index, index * 40503u); }

static void fill(int crowd) {
    const char *folders[] = {"crowd", "names", "sizes", "sparse", "kinds", "kinds/a", "kinds/a/b"};
    for (size_t i = 0; i < COUNT(folders); i++)
        OK(mkdir(folders[i], 0755));
    for (int i = 0; i < crowd; i++)
        write_file(crowded(i), i % 500 ? 0 : 100, i);
    for (size_t i = 0; i < COUNT(UNUSUAL); i++)
        write_file(text("names/%s", UNUSUAL[i]), 10, i);
    // Enough to need an index, whose hash must agree on bytes above 127.
    for (int length = 1; length <= NAME_MAX; length += 2)
        write_file(text("names/%s", repeated(length % 4 == 1 ? 'n' : '\xe9', length)), 1, length);
    for (size_t i = 0; i < COUNT(SIZES); i++)
        write_file(text("sizes/%ld", SIZES[i]), SIZES[i], i);

    int fd = OK(creat("sparse/5GiB", 0644));
    for (size_t i = 0; i < COUNT(ISLANDS); i++)
        write_pattern(fd, ISLANDS[i] - (i ? 3000 : 0), 6000, i);
    write_pattern(fd, 5 * GIB - 1, 1, 1);
    OK(close(fd));
    fd = OK(creat("sparse/striped", 0644));
    for (long stripe = 0; stripe < 500; stripe++)
        write_pattern(fd, stripe * 3 * PAGE, 100, stripe);
    OK(ftruncate(fd, 16 * MIB));
    OK(close(fd));

    write_file("kinds/a/b/file", 5000, 1);
    OK(link("kinds/a/b/file", "kinds/link"));
    OK(chown("kinds/link", 70000, 80000));
    OK(chmod("kinds/link", 06750));
    OK(chmod("kinds/a", 01777));
    OK(setxattr("kinds/link", "user.small", "value", 5, 0));
    OK(setxattr("kinds/link", "trusted.large", repeated('v', 600), 600, 0));
    OK(setxattr("kinds/a", "user.empty", "", 0, 0));
    for (const int *length = (int[]){1, 59, 60, 1000, 0}; *length; length++)
        OK(symlink(repeated('t', *length), text("kinds/symlink-%d", *length)));
    OK(mkfifo("kinds/fifo", 0600));
    OK(mknod("kinds/socket", S_IFSOCK | 0600, 0));
    OK(mknod("kinds/character", S_IFCHR | 0600, makedev(1, 3)));
    OK(mknod("kinds/block", S_IFBLK | 0600, makedev(259, 300)));
    OK(utimensat(AT_FDCWD, "kinds/fifo", (struct timespec[]){{-1, 5}, {1L << 32, 6}}, 0));
}

static void alter(int crowd) {
    for (int i = 0; i < crowd; i += 10) {
        OK(unlink(crowded(i)));
        OK(i % 50 ? 0 : rename(crowded(i + 1), text("crowd/renamed-%d", i)));
    }
    OK(rename(text("names/%s", UNUSUAL[0]), text("names/%s", UNUSUAL[1])));
    OK(rename("kinds/a/b", "names/b"));
    OK(removexattr("kinds/link", "user.small"));
    OK(unlink("kinds/symlink-1000"));
    int fd = OK(open(text("sizes/%ld", 3 * MIB + 5), O_WRONLY));
    write_pattern(fd, MIB - 1, 10000, 99);
    OK(ftruncate(fd, 2 * MIB + 1));
    write_pattern(fd, 4 * MIB, 10, 99);
    OK(close(fd));
    fd = OK(open("sparse/striped", O_WRONLY));
    OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 50, MIB));
    write_pattern(fd, 2 * MIB, MIB, 98);
    OK(close(fd));
    OK(truncate("sparse/5GiB", 4 * GIB + 1));
}

static uint64_t mix(uint64_t hash, const void *bytes, size_t length) {
    for (const unsigned char *byte = bytes; length--; byte++)
        hash = (hash ^ *byte) * 0x100000001b3;
    return hash;
}
#define MIX(hash, ...) mix(hash, (long[]){__VA_ARGS__}, sizeof((long[]){__VA_ARGS__}))

// A page of zeros counts for nothing, whether or not it is a hole.
static uint64_t mix_contents(uint64_t hash, const char *name) {
    static const char zeros[PAGE];
    int fd = OK(open(name, O_RDONLY | O_NOATIME));
    for (long at = 0; (at = lseek(fd, at, SEEK_DATA)) != -1; at += PAGE) {
        char page[PAGE] = "";
        at -= at % PAGE;
        CHECK(pread(fd, page, PAGE, at) > 0);
        if (memcmp(page, zeros, PAGE))
            hash = mix(MIX(hash, at), page, PAGE);
    }
    EQ(errno, ENXIO);
    OK(close(fd));
    return hash;
}

static uint64_t sum_xattrs(const char *path) {
    char names[256], value[1024];
    uint64_t sum = 0;
    long length = OK(llistxattr(path, names, sizeof names));
    for (char *name = names; name < names + length; name += strlen(name) + 1) {
        long size = OK(lgetxattr(path, name, value, sizeof value));
        sum += mix(mix(1, name, strlen(name)), value, size);
    }
    return sum;
}

// `made` depends only on the calls that made a tree, and `stored` on all that the disk says of it.
struct summary {
    uint64_t count, made, stored;
};

static void summarise(const char *name, uint64_t path, bool xattrs, struct summary *sum) {
    struct stat s;
    char target[PATH_MAX];
    OK(lstat(name, &s));
    path = mix(path, name, strlen(name) + 1);
    uint64_t made = MIX(path, s.st_mode, s.st_uid, s.st_gid, s.st_nlink, s.st_rdev,
                        S_ISDIR(s.st_mode) ? 0 : s.st_size, xattrs ? sum_xattrs(name) : 0);
    if (S_ISREG(s.st_mode) && s.st_size)
        made = mix_contents(made, name);
    if (S_ISLNK(s.st_mode))
        made = mix(made, target, OK(readlink(name, target, sizeof target)));
    sum->count++;
    sum->made += made;
    sum->stored += MIX(made, s.st_ino, s.st_size, s.st_blocks, s.st_blksize, s.st_atime,
                       s.st_atim.tv_nsec, s.st_mtime, s.st_mtim.tv_nsec, s.st_ctime,
                       s.st_ctim.tv_nsec);
    if (!S_ISDIR(s.st_mode))
        return;
    OK(chdir(name));
    DIR *directory = opendir(".");
    CHECK(directory);
    for (struct dirent *entry; errno = 0, (entry = readdir(directory));) {
        sum->stored += MIX(mix(path, entry->d_name, strlen(entry->d_name)), entry->d_ino,
                           entry->d_type);
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
            summarise(entry->d_name, path, xattrs, sum);
    }
    EQ(errno, 0);
    OK(closedir(directory));
    OK(chdir(".."));
}

static void describe(int partition, const char *action) {
    const char *parts[] = {"crowd", "names", "sizes", "sparse", "kinds"};
    sync();
    for (size_t i = 0; i < COUNT(parts); i++) {
        struct summary sum = {0};
        summarise(parts[i], 1, i != 0, &sum);
        printf("%s %d/%s %lu %lx %lx\n", action, partition, parts[i], sum.count, sum.made,
               sum.stored);
    }
}

// The arguments are the size of the large directory on each partition, and then actions, each
// `fill:TREE`, `alter:TREE` or `read:TREE`. Each prints a description of its tree.
PROGRAM(exchange) {
    char **actions = arguments;
    while (!strchr(*actions, ':'))
        actions++;
    for (int partition = 1; partition <= actions - arguments; partition++) {
        int crowd = atoi(arguments[partition - 1]);
        enter_volume(partition, MS_NOATIME, NULL);
        for (char **action = actions; *action; action++) {
            const char *tree = text(DATA "/%s", strchr(*action, ':') + 1);
            OK(**action == 'f' ? mkdir(tree, 0755) : 0);
            OK(chdir(tree));
            if (**action != 'r')
                (**action == 'f' ? fill : alter)(crowd);
            describe(partition, *action);
        }
        leave_volume();
    }
    OK(fflush(stdout));
}
