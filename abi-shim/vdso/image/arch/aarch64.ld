/* The names and version that programs look for: see vdso(7). */

ENTRY(__kernel_rt_sigreturn)

VERSION {
    LINUX_2.6.39 { global: __kernel_*; local: *; };
}
