#include "fixtures.h"

bool is_in_state(const char *service, const char *state) {
    return !strcmp(contents(text("/sys/services/%s/state", service)), text("%s\n", state));
}

long starts_of(const char *service) {
    return atol(contents(text("/sys/services/%s/starts", service)));
}

void kill_service(const char *service) {
    OK(write_setting(text("/sys/services/%s/kill", service), "1\n"));
}

void await_start(const char *service, long starts) {
    EVENTUALLY(starts_of(service) >= starts && is_in_state(service, "running"));
    EQ(starts_of(service), starts);
}

void restart_service(const char *service) {
    long starts = starts_of(service);
    kill_service(service);
    await_start(service, starts + 1);
}

void run_on_first_core(int priority) {
    pin_to_core(0);
    OK(sched_setscheduler(0, priority ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){priority}));
}

pid_t start_hog(int priority) {
    struct pipe ready = make_pipe();
    IN_CHILD(hog) {
        run_on_first_core(priority);
        for (post(ready);;)
            continue;
    }
    await(ready);
    return hog;
}

void end_process(pid_t pid) {
    OK(kill(pid, SIGKILL));
    KILLED(pid, SIGKILL);
}
