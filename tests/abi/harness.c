// Runs each case in a child of its own, and prints `ok NAME` or `FAIL NAME: why`.
//
// Usage: abi [--guest] [--list] [--exact] [FILTER...]
// $CASE_SECONDS replaces the limit on each case's time.
#include "harness.h"
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/resource.h>

// Cases report to this descriptor, which is above any that they use and survives exec.
enum { REPORT_FD = 200, LIMIT_SECONDS = 20 };
static const char FINISHED = '\1';

static struct entry {
    enum kind kind;
    char name[120];
    void (*body)(void);
} entries[4096];
static size_t entry_count;

char self[PATH_MAX];
char **arguments;

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void declare(enum kind kind, const char *file, const char *name, void (*body)(void)) {
    if (entry_count == COUNT(entries))
        abort();
    struct entry *entry = &entries[entry_count++];
    *entry = (struct entry){.kind = kind, .body = body};
    file = base_name(file);
    snprintf(entry->name, sizeof entry->name, "%.*s/%s", (int)strcspn(file, "."), file, name);
}

void report(const char *file, int line, const char *format, ...) {
    char what[400];
    va_list list;
    va_start(list, format);
    vsnprintf(what, sizeof what, format, list);
    va_end(list);
    dprintf(REPORT_FD, " %s:%d %s;", base_name(file), line, what);
}

int wait_status(pid_t pid, int options) {
    int status;
    return TEMP_FAILURE_RETRY(waitpid(pid, &status, options)) == -1 ? -1 : status;
}

static volatile sig_atomic_t running, timed_out;

static void time_out(int signal) {
    (void)signal;
    timed_out = true;
    kill(running, SIGKILL);
}

static void need(bool success, const char *what) {
    if (!success) {
        perror(what);
        exit(2);
    }
}

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *walk) {
    (void)stat, (void)type, (void)walk;
    return remove(path);
}

static void enter(const struct entry *entry, const char *directory, int reports[2]) {
    need(dup2(reports[1], REPORT_FD) == REPORT_FD, "dup2");
    close(reports[0]);
    close(reports[1]);
    signal(SIGALRM, SIG_DFL);
    OK(setpgid(0, 0));
    OK(chdir(directory));
    entry->body();
    _exit(write(REPORT_FD, &FINISHED, 1) != 1);
}

static bool run(const struct entry *entry) {
    char directory[PATH_MAX], why[4096] = "";
    int reports[2];
    snprintf(directory, sizeof directory, "%s/abi-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    need(mkdtemp(directory) && chmod(directory, 0755) == 0, directory);
    need(pipe2(reports, O_NONBLOCK) == 0, "pipe2");
    pid_t pid = fork();
    need(pid != -1, "fork");
    if (pid == 0)
        enter(entry, directory, reports);

    running = pid;
    timed_out = false;
    int limit = getenv("CASE_SECONDS") ? atoi(getenv("CASE_SECONDS")) : LIMIT_SECONDS;
    alarm(limit);
    int status = wait_status(pid, 0);
    alarm(0);
    kill(-pid, SIGKILL);
    ssize_t length = read(reports[0], why, sizeof why - 1);
    close(reports[0]);
    close(reports[1]);
    bool removed = nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0;

    if (status == 0 && length == 1 && why[0] == FINISHED && removed) {
        printf("ok %s\n", entry->name);
        return true;
    }
    for (char *c = why; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    printf("FAIL %s:", entry->name);
    if (length > 1)
        printf("%s\n", why);
    else if (timed_out)
        printf(" still running after %d seconds\n", limit);
    else if (length == 1 && !removed)
        printf(" its directory cannot be removed\n");
    else
        printf(" ended early, with wait status %#x\n", status);
    return false;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static int run_program(const char *name) {
    for (size_t i = 0; i < entry_count; i++)
        if (entries[i].kind == PROGRAM && !strcmp(base_name(entries[i].name), name)) {
            entries[i].body();
            return 0;
        }
    fprintf(stderr, "no program is named %s\n", name);
    return 2;
}

static bool selected(const char *name, char **filters, bool exact) {
    for (char **filter = filters; *filter; filter++)
        if (exact ? !strcmp(name, *filter) : strstr(name, *filter) != NULL)
            return true;
    return !*filters;
}

// A shell starts background commands with some signals ignored, which exec preserves.
static void reset_process_state(void) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < 32; number++)
        signal(number, SIG_DFL);
    signal(SIGALRM, time_out);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    umask(022);
}

int main(int argc, char **argv) {
    // A `#!` line passes a single argument, so it has its own spelling.
    if (argc > 1 && !strncmp(argv[1], "--program=", 10)) {
        arguments = argv + 2;
        return run_program(argv[1] + 10);
    }
    if (argc > 2 && !strcmp(argv[1], "--program")) {
        arguments = argv + 3;
        return run_program(argv[2]);
    }
    // The host runs this one, and reads its failures from standard error.
    if (argc > 2 && !strcmp(argv[1], "--step")) {
        need(dup2(STDERR_FILENO, REPORT_FD) == REPORT_FD, "dup2");
        arguments = argv + 3;
        return run_program(argv[2]);
    }
    need(realpath(strchr(argv[0], '/') ? argv[0] : "/proc/self/exe", self), argv[0]);

    bool guest = false, list = false, exact = false;
    for (argv++; *argv && **argv == '-'; argv++) {
        if (!strcmp(*argv, "--guest"))
            guest = true;
        else if (!strcmp(*argv, "--list"))
            list = true;
        else if (!strcmp(*argv, "--exact"))
            exact = true;
        else {
            fprintf(stderr, "usage: abi [--guest] [--list] [--exact] [FILTER...]\n");
            return 2;
        }
    }

    setvbuf(stdout, NULL, _IOLBF, 0);
    reset_process_state();
    qsort(entries, entry_count, sizeof *entries, by_name);
    int passed = 0, failed = 0;
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (entry->kind == PROGRAM || (entry->kind == GUEST_ONLY && !guest) ||
            !selected(entry->name, argv, exact))
            continue;
        if (list)
            puts(entry->name);
        else if (run(entry))
            passed++;
        else
            failed++;
    }
    if (list)
        return 0;
    printf("%d passed, %d failed\n", passed, failed);
    return failed || !passed;
}
