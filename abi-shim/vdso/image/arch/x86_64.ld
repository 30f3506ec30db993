/* The names and version that programs look for: see vdso(7). */

clock_gettime = __vdso_clock_gettime;
clock_getres = __vdso_clock_getres;
gettimeofday = __vdso_gettimeofday;
time = __vdso_time;
getcpu = __vdso_getcpu;

VERSION {
    LINUX_2.6 {
        global: __vdso_*; clock_gettime; clock_getres; gettimeofday; time; getcpu;
        local: *;
    };
}
