// Control groups for cases to use. Paths are relative to the case's own group, in which it is not.
#pragma once
#include "support.h"

#define MIB (1L << 20)

// Makes that group, with every controller, and changes to its directory. Returns its name.
const char *make_group(void);
// Makes groups within it, named `a` and `b`, that have every controller.
void make_children(void);
// Removes it and those within it, which have no processes.
void remove_group(void);
#define SET(path, text) OK(write_setting(path, text))
#define REFUSES(path, text, error) FAILS(write_setting(path, text), error)
// Moves the calling process.
void enter(const char *group);
// Starts a process in a group, that runs `body` and then waits to be killed. Returns once it waits.
pid_t start_member(const char *group, void (*body)(long), long argument);
void end_member(pid_t pid);
// Makes so many bytes of new anonymous memory resident.
void occupy(long bytes);
