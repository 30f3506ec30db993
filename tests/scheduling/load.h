// Loads, and what the kernel says of the cores.
#pragma once
#include "../abi/support.h"

#define SECOND (1000 * MILLISECOND)
#define CORES 4

struct cores {
    long busy[CORES], interrupts[CORES], energy[CORES];
};
struct cores read_cores(void);
// What has been added since.
struct cores cores_since(struct cores before);

void pause_for(long nanos);
// Runs until the thread has had that much more time on a core.
void work_for(long nanos);
void set_class(const char *name);
// A child in this class, on the caller's cores, that runs until the case ends.
pid_t start_hog(const char *class);
long time_of(pid_t process);
