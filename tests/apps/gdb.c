// What gdb.sh debugs.
#include <pthread.h>
#include <stdio.h>

int twice(int value) { return 2 * value; }

static int scale(int value, int factor) {
    int product = value * factor;
    return product;
}

static void *work(void *result) {
    *(int *)result = scale(6, 7);
    return NULL;
}

int main(void) {
    int result = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, work, &result);
    pthread_join(thread, NULL);
    printf("result %d\n", result);
}
