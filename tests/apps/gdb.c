// What gdb.sh debugs.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

int twice(int value) { return 2 * value; }

static int scale(int value, int factor) {
    int product = value * factor;
    return product;
}

static void *work(void *result) {
    *(int *)result = scale(6, 7);
    return NULL;
}

int main(int count, char **arguments) {
    int result = 0;
    char mode = count > 1 ? *arguments[1] : 0;
    if (mode == 'r') {
        dprintf(1, "waiting\n");
        return printf("read %zd\n", read(0, &mode, 1)) < 0;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, work, mode == 'c' ? NULL : &result);
    pthread_join(thread, NULL);
    printf("result %d\n", result);
}
