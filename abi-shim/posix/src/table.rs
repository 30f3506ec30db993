//! The calls that the library has. Any other is `ENOSYS`.

use crate::calls::life::{BEGIN_THREAD, EXIT_UNMAPPING, SET_THREAD_POINTER, SPAWN_THREAD};
use crate::calls::*;
use crate::dispatch::{Call, calls};

pub const CALLS: &[Call] = calls! {
    SPAWN_THREAD => life::spawn_thread;
    BEGIN_THREAD => life::begin_thread;
    EXIT_UNMAPPING => life::exit_unmapping;
    SET_THREAD_POINTER => life::set_thread_pointer;

    __NR_openat => descriptor::openat;
    __NR_close => descriptor::close;
    __NR_dup => descriptor::dup;
    __NR_dup3 => descriptor::dup3;
    __NR_pipe2 => descriptor::pipe2;
    __NR_fcntl => own::fcntl;
    __NR_flock => fcntl::flock;
    __NR_ioctl => ioctl::ioctl;

    __NR_read => io::read;
    __NR_write => io::write;
    __NR_pread64 => io::pread;
    __NR_pwrite64 => io::pwrite;
    __NR_readv => io::readv;
    __NR_writev => io::writev;
    __NR_preadv => io::preadv;
    __NR_pwritev => io::pwritev;
    __NR_lseek => io::lseek;
    __NR_getdents64 => io::getdents64;
    __NR_ftruncate => io::ftruncate;
    __NR_fallocate => io::fallocate;
    __NR_fsync => writeback::fsync;
    __NR_fdatasync => writeback::fdatasync;
    __NR_sync => writeback::sync;
    __NR_syncfs => writeback::syncfs;
    __NR_fadvise64 => writeback::fadvise;

    __NR_ppoll => poll::ppoll;
    __NR_pselect6 => poll::pselect6;

    __NR_socket => socket::socket;
    __NR_socketpair => socket::socketpair;
    __NR_bind => socket::bind;
    __NR_listen => socket::listen;
    __NR_accept => socket::accept;
    __NR_accept4 => socket::accept4;
    __NR_connect => socket::connect;
    __NR_shutdown => socket::shutdown;
    __NR_getsockname => socket::getsockname;
    __NR_getpeername => socket::getpeername;
    __NR_getsockopt => socket::getsockopt;
    __NR_setsockopt => socket::setsockopt;
    __NR_sendto => socket::message::sendto;
    __NR_recvfrom => socket::message::recvfrom;
    __NR_sendmsg => socket::message::sendmsg;
    __NR_recvmsg => socket::message::recvmsg;
    __NR_recvmmsg => socket::message::recvmmsg;

    __NR_fstat => status::fstat;
    __NR_newfstatat => status::fstatat;
    __NR_statfs => status::statfs;
    __NR_fstatfs => status::fstatfs;
    __NR_faccessat => status::faccessat;
    __NR_fchmod => attribute::fchmod;
    __NR_fchmodat => attribute::fchmodat;
    __NR_fchown => attribute::fchown;
    __NR_fchownat => attribute::fchownat;
    __NR_truncate => attribute::truncate;
    __NR_utimensat => attribute::utimensat;

    __NR_getcwd => name::getcwd;
    __NR_chdir => name::chdir;
    __NR_fchdir => name::fchdir;
    __NR_chroot => name::chroot;
    __NR_umask => name::umask;
    __NR_mkdirat => name::mkdirat;
    __NR_mknodat => name::mknodat;
    __NR_unlinkat => name::unlinkat;
    __NR_symlinkat => name::symlinkat;
    __NR_readlinkat => name::readlinkat;
    __NR_linkat => name::linkat;
    __NR_renameat => name::renameat;
    __NR_mount => mount::mount;
    __NR_umount2 => mount::umount2;
    __NR_pivot_root => mount::pivot_root;

    __NR_mmap => memory::mmap;
    __NR_munmap => memory::munmap;
    __NR_mprotect => memory::mprotect;
    __NR_mremap => memory::mremap;
    __NR_madvise => memory::madvise;
    __NR_msync => memory::msync;
    __NR_brk => memory::brk;
    __NR_mlock => memory::mlock;
    __NR_munlock => memory::munlock;
    __NR_mlockall => memory::mlockall;
    __NR_munlockall => memory::munlockall;

    __NR_clone => life::clone;
    __NR_execve => life::execve;
    __NR_set_tid_address => life::set_tid_address;
    __NR_futex => futex::futex;
    __NR_exit => process::exit;
    __NR_exit_group => process::exit_group;
    __NR_wait4 => process::wait4;
    __NR_waitid => process::waitid;
    __NR_getpid => process::getpid;
    __NR_gettid => process::gettid;
    __NR_getppid => own::getppid;
    __NR_getpgid => process::getpgid;
    __NR_setpgid => process::setpgid;
    __NR_getsid => process::getsid;
    __NR_setsid => process::setsid;

    __NR_rt_sigaction => signal::sigaction;
    __NR_rt_sigprocmask => signal::sigprocmask;
    __NR_rt_sigpending => own::sigpending;
    __NR_rt_sigsuspend => signal::sigsuspend;
    __NR_rt_sigtimedwait => signal::sigtimedwait;
    __NR_rt_sigqueueinfo => signal::sigqueueinfo;
    __NR_kill => signal::kill;
    __NR_tkill => signal::tkill;

    __NR_getuid => own::get_id;
    __NR_geteuid => own::get_id;
    __NR_getgid => own::get_id;
    __NR_getegid => own::get_id;
    __NR_getgroups => own::get_id;
    __NR_setuid => own::set_id;
    __NR_setgid => own::set_id;

    __NR_prlimit64 => own::prlimit;
    __NR_getrusage => resource::getrusage;
    __NR_times => resource::times;
    __NR_sched_yield => schedule::sched_yield;
    __NR_getcpu => schedule::getcpu;
    __NR_sched_getaffinity => schedule::getaffinity;
    __NR_sched_setaffinity => schedule::setaffinity;
    __NR_getpriority => schedule::getpriority;
    __NR_setpriority => schedule::setpriority;
    __NR_sched_getscheduler => schedule::getscheduler;
    __NR_sched_setscheduler => schedule::setscheduler;
    __NR_sched_getparam => schedule::getparam;
    __NR_sched_setparam => schedule::setparam;
    __NR_sched_rr_get_interval => schedule::interval;
    __NR_sched_get_priority_max => schedule::priority_max;
    __NR_sched_get_priority_min => schedule::priority_min;

    __NR_clock_gettime => own::clock_gettime;
    __NR_clock_getres => clock::clock_getres;
    __NR_clock_settime => clock::clock_settime;
    __NR_nanosleep => clock::nanosleep;
    __NR_clock_nanosleep => clock::clock_nanosleep;
    __NR_getitimer => timer::getitimer;
    __NR_setitimer => timer::setitimer;
    __NR_timer_create => timer::create;
    __NR_timer_settime => timer::settime;
    __NR_timer_gettime => timer::gettime;
    __NR_timer_getoverrun => timer::getoverrun;
    __NR_timer_delete => timer::delete;

    __NR_uname => system::uname;
    __NR_sethostname => system::sethostname;
    __NR_sysinfo => system::sysinfo;
    __NR_getrandom => own::getrandom;
    __NR_reboot => system::reboot;
};
