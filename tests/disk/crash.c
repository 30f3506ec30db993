// The guest's half of the crash suite: work to be cut short, and checks on what is left of it.
//
// Each job reports what `fsync` has confirmed by a direct write to the second partition. That puts
// its reports, unflushed, into the same log as the volume's writes.
#include "disk.h"
#include <dirent.h>

// Free space starts full of 0xdb, and no job writes that, or 0.
enum { LITTER = 0xee, LARGEST = 2 * MIB, ROWS_KEPT = 16 };

static int reports;
static long job_number;

static void confirm(long count) {
    static long block[PAGE / sizeof(long)] __attribute__((aligned(PAGE)));
    block[0] = count;
    EQ(pwrite(reports, block, PAGE, job_number * PAGE), PAGE);
}

static void sync_path(const char *path) {
    int fd = OK(open(path, O_RDONLY));
    OK(fsync(fd));
    OK(close(fd));
}

static unsigned char bytes[LARGEST];

static unsigned char byte_at(long offset, long seed) {
    return 1 + (offset + offset / 199 + seed * 7) % 199;
}

static void add_bytes(int fd, long offset, long length, long seed) {
    for (long i = 0; i < length; i++)
        bytes[i] = byte_at(offset + i, seed);
    EQ(write(fd, bytes, length), length);
}

// Reads a file into `bytes`, and gives its size, or 0 if it is missing.
static long load(const char *path) {
    int fd = open(path, O_RDONLY);
    if (fd == -1 && errno == ENOENT)
        return 0;
    long size = OK(read(fd, bytes, sizeof bytes));
    EQ(size, stat_of(path).st_size);
    OK(close(fd));
    return size;
}

// Beyond `sure`, a byte may also be one whose write was lost.
static void check_bytes(const char *path, long size, long sure, long seed) {
    for (long at = 0; at < size; at++)
        if (bytes[at] != byte_at(at, seed) && (at < sure || bytes[at]))
            FAIL("%s has %#x at %ld of %ld, with %ld confirmed", path, bytes[at], at, size, sure);
}

struct sqlite {
    pid_t pid;
    FILE *in, *out;
};

static struct sqlite open_database(const char *path) {
    struct pipe in = make_pipe(), out = make_pipe();
    IN_CHILD(pid) {
        OK(dup2(in.read, STDIN_FILENO));
        OK(dup2(out.write, STDOUT_FILENO));
        OK(close(in.write));
        OK(execlp("sqlite3", "sqlite3", "-bail", "-batch", "-init", "/dev/null", path, NULL));
    }
    OK(close(in.read));
    OK(close(out.write));
    return (struct sqlite){pid, fdopen(in.write, "w"), fdopen(out.read, "r")};
}

// `sql` must print one line.
static const char *ask(struct sqlite sqlite, const char *sql) {
    static char line[200];
    fprintf(sqlite.in, "%s\n", sql);
    OK(fflush(sqlite.in));
    if (!fgets(line, sizeof line, sqlite.out))
        FAIL("sqlite3 refused %.40s", sql);
    return strtok(line, "\n");
}

static void close_database(struct sqlite sqlite) {
    fclose(sqlite.in);
    fclose(sqlite.out);
    EXITS(sqlite.pid, 0);
}

#define SCHEMA "CREATE TABLE IF NOT EXISTS t(n INTEGER PRIMARY KEY, body TEXT);"
#define BODY "printf('%%.*c', 1 + n * 2731 %% 9000, char(65 + n %% 26))"

static void commit_rows(const char *path, const char *mode, long rounds) {
    struct sqlite sqlite = open_database(path);
    // Only `extra` syncs the deletion of a rollback journal, which is its commit.
    ask(sqlite, "PRAGMA synchronous = extra; PRAGMA wal_autocheckpoint = 40;");
    STREQ(ask(sqlite, text("PRAGMA journal_mode = %s;", mode)), mode);
    for (long n = 1; n <= rounds; n++) {
        ask(sqlite, text("BEGIN;" SCHEMA "INSERT INTO t SELECT n, " BODY " FROM (SELECT %ld AS n);"
                         "DELETE FROM t WHERE n <= %ld; COMMIT; SELECT 1;",
                         n, n - ROWS_KEPT));
        confirm(n);
    }
    close_database(sqlite);
}

static void check_rows(const char *path, long confirmed) {
    struct sqlite sqlite = open_database(path);
    STREQ(ask(sqlite, "PRAGMA synchronous = off; PRAGMA integrity_check(1);"), "ok");
    long last = atol(ask(sqlite, SCHEMA "SELECT ifnull(max(n), 0) FROM t;"));
    if (last < confirmed)
        FAIL("%s has %ld commits of %ld confirmed", path, last, confirmed);
    long rows = last < ROWS_KEPT ? last : ROWS_KEPT;
    const char *sound = text("n > %ld AND body = " BODY, last - rows);
    STREQ(ask(sqlite, text("SELECT count(*), count(*) FILTER (WHERE %s) FROM t;", sound)),
          text("%ld|%ld", rows, rows));
    close_database(sqlite);
}

static void use_rollback_journal(long rounds) { commit_rows("rollback.db", "delete", rounds); }
static void check_rollback_journal(long confirmed) { check_rows("rollback.db", confirmed); }
static void use_wal(long rounds) { commit_rows("wal.db", "wal", 2 * rounds); }
static void check_wal(long confirmed) { check_rows("wal.db", confirmed); }

// A version's size says which it is.
enum { GROWTH = 331 };

// Replaces a file, and moves a directory to and fro.
static void rename_things(long rounds) {
    OK(mkdir("drafts", 0755));
    OK(mkdir("token", 0755));
    for (long version = 1; version <= rounds; version++) {
        int fd = OK(open("drafts/next", O_WRONLY | O_CREAT | O_EXCL, 0644));
        add_bytes(fd, 0, version * GROWTH, version);
        OK(fsync(fd));
        OK(close(fd));
        OK(rename("drafts/next", "current"));
        OK(version % 2 ? rename("token", "drafts/token") : rename("drafts/token", "token"));
        sync_path(".");
        confirm(version);
    }
}

static void check_renames(long confirmed) {
    long size = load("current");
    if (size % GROWTH || size / GROWTH < confirmed)
        FAIL("current has %ld bytes, with version %ld confirmed", size, confirmed);
    check_bytes("current", size, size, size / GROWTH);
    int tokens = !access("token", F_OK) + !access("drafts/token", F_OK);
    CHECK(tokens == 1 || (tokens == 0 && confirmed == 0));
}

static void append(long rounds) {
    int fd = OK(open("log", O_WRONLY | O_CREAT | O_APPEND, 0644));
    sync_path(".");
    for (long size = 0, turn = 1; turn <= 4 * rounds; turn++) {
        long length = 1 + random() % (turn % 4 ? 1500 : 14000);
        add_bytes(fd, size, length, 0);
        size += length;
        if (random() % 2) {
            OK(random() % 2 ? fsync(fd) : fdatasync(fd));
            confirm(size);
        }
    }
}

static void check_appends(long confirmed) {
    long size = load("log");
    if (size < confirmed)
        FAIL("log has %ld bytes of %ld confirmed", size, confirmed);
    check_bytes("log", size, confirmed, 0);
}

// Confirms nothing. It frees blocks of data and of directories for the others to be given, leaves
// orphans, and starts write-back that the others' commits must wait for.
static void litter(long rounds) {
    OK(mkdir("litter", 0755));
    OK(chdir("litter"));
    memset(bytes, LITTER, sizeof bytes);
    for (long turn = 0; turn < 4 * rounds; turn++) {
        const char *name = text("%0200ld", random() % 24), *folder = text("../%ld", random() % 4);
        CHECK(mkdir(folder, 0755) == 0 || rmdir(folder) == 0);
        int fd = OK(open(name, O_WRONLY | O_CREAT | (turn % 5 ? 0 : O_TRUNC), 0644));
        for (int piece = 0; piece < 3; piece++)
            OK(pwrite(fd, bytes, 1 + random() % 6000, random() % 80000));
        if (turn % 3 == 0)
            OK(unlink(name));
        OK(turn % 2 ? sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE) : fsync(fd));
        if (turn % 7 == 0)
            OK(ftruncate(fd, random() % 80000));
        OK(close(fd));
    }
}

static void check_litter(long confirmed) {
    (void)confirmed;
    DIR *folder = opendir("litter");
    CHECK(folder || errno == ENOENT);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        long size = entry->d_name[0] == '.' ? 0 : load(text("litter/%s", entry->d_name));
        for (long at = 0; at < size; at++)
            if (bytes[at] && bytes[at] != LITTER)
                FAIL("litter %ld has a stale %#x at %ld", atol(entry->d_name), bytes[at], at);
    }
}

static const struct {
    void (*work)(long rounds), (*check)(long confirmed);
} jobs[] = {
    {use_rollback_journal, check_rollback_journal},
    {use_wal, check_wal},
    {rename_things, check_renames},
    {append, check_appends},
    {litter, check_litter},
};

// Takes a number of rounds, and a seed.
PROGRAM(work_until_cut) {
    reports = OK(open(device(2), O_WRONLY | O_DIRECT));
    enter_volume(1, 0, NULL);
    for (job_number = 0; job_number < (long)COUNT(jobs); job_number++) {
        IN_CHILD(child) {
            srandom(atol(arguments[1]) * COUNT(jobs) + job_number);
            jobs[job_number].work(atol(arguments[0]));
        }
    }
    for (unsigned i = 0; i < COUNT(jobs); i++)
        EXITS(-1, 0);
    leave_volume();
}

// Takes for each partition what the jobs had confirmed, between commas. Prints a line for each: its
// number, and what is wrong with it or else "sound".
PROGRAM(check_after_cuts) {
    for (int partition = 1; arguments[partition - 1]; partition++) {
        dprintf(STDERR_FILENO, "\npartition %d:", partition);
        IN_CHILD(child) {
            char *counts = arguments[partition - 1];
            enter_volume(partition, 0, NULL);
            for (unsigned job = 0; job < COUNT(jobs); job++)
                jobs[job].check(atol(strsep(&counts, ",") ?: "0"));
        }
        if (wait_status(child, 0) == 0) {
            leave_volume();
            dprintf(STDERR_FILENO, " sound");
        } else {
            umount(DATA);
        }
    }
    dprintf(STDERR_FILENO, "\n");
}
