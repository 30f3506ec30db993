// Commands to the fuzzing services, which have nodes under /dev.
#include "fuzz.h"
#include <stdarg.h>
#include <sys/ioctl.h>

// Returns the answer, or -1.
long ask_service(const char *service, const char *format, ...) {
    union {
        char text[128];
        long answer;
    } message = {0};
    snprintf(message.text, sizeof message, "/dev/%s", service);
    int node = open(message.text, O_RDWR);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message, format, arguments);
    va_end(arguments);
    int outcome = node < 0 ? node : ioctl(node, _IOWR('t', 0, message), &message), error = errno;
    close(node);
    errno = error;
    return outcome < 0 ? -1 : message.answer;
}
