// QEMU's monitor, through the host's side in xtask/src/test/drivers/remote.rs.
#pragma once
#include "../storage/fixtures.h"

// Has QEMU carry out a command. In its arguments, ' stands for JSON's ".
__attribute__((format(printf, 2, 3))) void ask_qemu(const char *command, const char *format, ...);
