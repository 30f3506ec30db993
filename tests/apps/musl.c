// The parts of musl that lean on the kernel most. musl.sh checks what this prints.
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __GLIBC__
#error "this must be built against musl"
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, robust;
static sem_t posted;
static long total;

static void *count(void *unused) {
    for (int i = 0; i < 100000; i++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *block(void *unused) {
    pause();
    return unused;
}

static void *abandon(void *unused) {
    pthread_mutex_lock(&robust);
    return unused;
}

static void *report_id(void *id) {
    while (sem_wait(&posted)) {}
    *(uid_t *)id = getuid();
    return NULL;
}

static void expire(union sigval value) { sem_post(value.sival_ptr); }

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument)) abort();
    return thread;
}

static void threads(void) {
    pthread_t counters[4];
    for (int i = 0; i < 4; i++) counters[i] = start(count, NULL);
    for (int i = 0; i < 4; i++) pthread_join(counters[i], NULL);
    printf("threads %ld\n", total);

    void *result;
    pthread_t blocked = start(block, NULL);
    pthread_cancel(blocked);
    pthread_join(blocked, &result);
    printf("cancelled %d\n", result == PTHREAD_CANCELED);

    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind);
    pthread_join(start(abandon, NULL), NULL);
    printf("owner died %d\n", pthread_mutex_lock(&robust) == EOWNERDEAD);
}

static void timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &posted};
    event.sigev_notify_function = expire;
    struct itimerspec soon = {.it_value.tv_nsec = 1000000};
    timer_t id;
    int fired = !timer_create(CLOCK_MONOTONIC, &event, &id) && !timer_settime(id, 0, &soon, NULL) &&
                !sem_wait(&posted) && !timer_delete(id);
    printf("timer %d\n", fired);
}

int main(void) {
    sem_init(&posted, 0, 0);
    threads();
    timer();

    char *memory = realloc(memset(malloc(1 << 20), 7, 1 << 20), 16 << 20);
    printf("grown %d\n", memory[(1 << 20) - 1] == 7);

    int answer = 0;
    FILE *child = popen("echo $((6 * 7))", "r");
    if (fscanf(child, "%d", &answer) == 1 && pclose(child) == 0) printf("spawned %d\n", answer);

    // musl changes the other threads' ids by signalling each of them.
    uid_t id = 0;
    pthread_t other = start(report_id, &id);
    if (setuid(1000)) perror("setuid");
    sem_post(&posted);
    pthread_join(other, NULL);
    printf("ids %d\n", id);
}
