#include "monitor.h"
#include <stdarg.h>

void ask_qemu(const char *command, const char *format, ...) {
    char json[1000];
    va_list list;
    va_start(list, format);
    vsnprintf(json, sizeof json, format, list);
    va_end(list);
    OK(dprintf(STDOUT_FILENO, "qemu %s {%s}\n", command, json));
    STREQ(take(STDIN_FILENO), "done\n");
}
