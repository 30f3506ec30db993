//! The calls that every architecture has, each with its handler and with what it lacks.

use crate::calls::identity::{GROUP, USER};
use crate::calls::xattr::{FILE, LINK, PATH};
use crate::calls::*;
use crate::dispatch::{Call, calls};

pub const CALLS: &[Call] = calls! {
    __NR_openat => descriptor::openat;
    __NR_openat2 => descriptor::openat2;
    __NR_close => descriptor::close;
    __NR_close_range => descriptor::close_range;
    __NR_dup => descriptor::dup;
    __NR_dup3 => descriptor::dup3;
    __NR_pipe2 => descriptor::pipe2;
    __NR_fcntl => fcntl::fcntl, lacks "write hints, F_CREATED_QUERY";
    __NR_flock => fcntl::flock;

    __NR_eventfd2 => anonymous::eventfd2;
    __NR_inotify_init1 => anonymous::inotify_init1;
    __NR_inotify_add_watch => anonymous::inotify_add_watch, lacks "events in procfs, sysfs and devpts";
    __NR_inotify_rm_watch => anonymous::inotify_rm_watch;
    __NR_memfd_create => anonymous::memfd_create, lacks "MFD_HUGETLB";

    __NR_ioctl => ioctl::ioctl;
    __NR_vhangup => ioctl::vhangup;

    __NR_read => io::read;
    __NR_write => io::write;
    __NR_pread64 => io::pread;
    __NR_pwrite64 => io::pwrite;
    __NR_readv => io::readv;
    __NR_writev => io::writev;
    __NR_preadv => io::preadv;
    __NR_pwritev => io::pwritev;
    __NR_preadv2 => io::preadv2;
    __NR_pwritev2 => io::pwritev2;
    __NR_lseek => io::lseek;
    __NR_getdents64 => io::getdents64;
    __NR_ftruncate => io::ftruncate;
    __NR_fallocate => io::fallocate;

    __NR_fsync => writeback::fsync;
    __NR_fdatasync => writeback::fdatasync;
    __NR_sync => writeback::sync;
    __NR_syncfs => writeback::syncfs;
    __NR_sync_file_range => writeback::sync_file_range;
    __NR_readahead => writeback::readahead;
    __NR_fadvise64 => writeback::fadvise;

    __NR_sendfile => copy::sendfile;
    __NR_splice => copy::splice;
    __NR_tee => copy::tee;
    __NR_vmsplice => copy::vmsplice;
    __NR_copy_file_range => copy::copy_file_range;

    __NR_ppoll => poll::ppoll;
    __NR_pselect6 => poll::pselect6;

    __NR_epoll_create1 => epoll::create1;
    __NR_epoll_ctl => epoll::control;
    __NR_epoll_pwait => epoll::pwait;
    __NR_epoll_pwait2 => epoll::pwait2;

    __NR_socket => socket::socket, lacks "packet sockets; netlink but for NETLINK_ROUTE's requests";
    __NR_socketpair => socket::socketpair;
    __NR_bind => socket::bind;
    __NR_listen => socket::listen;
    __NR_accept => socket::accept;
    __NR_accept4 => socket::accept4;
    __NR_connect => socket::connect;
    __NR_shutdown => socket::shutdown;
    __NR_getsockname => socket::getsockname;
    __NR_getpeername => socket::getpeername;
    __NR_getsockopt => socket::getsockopt, lacks "multicast source lists, filters, peek offsets, IP header options";
    __NR_setsockopt => socket::setsockopt, lacks "multicast source lists, filters, peek offsets, IP header options";
    __NR_sendto => socket::message::sendto;
    __NR_recvfrom => socket::message::recvfrom;
    __NR_sendmsg => socket::message::sendmsg;
    __NR_recvmsg => socket::message::recvmsg;
    __NR_sendmmsg => socket::message::sendmmsg;
    __NR_recvmmsg => socket::message::recvmmsg;

    __NR_fstat => status::fstat;
    __NR_newfstatat => status::fstatat;
    __NR_statx => status::statx;
    __NR_statfs => status::statfs;
    __NR_fstatfs => status::fstatfs;
    __NR_faccessat => status::faccessat;
    __NR_faccessat2 => status::faccessat2;

    __NR_fchmod => attribute::fchmod;
    __NR_fchmodat => attribute::fchmodat;
    __NR_fchmodat2 => attribute::fchmodat2;
    __NR_fchown => attribute::fchown;
    __NR_fchownat => attribute::fchownat;
    __NR_truncate => attribute::truncate;
    __NR_utimensat => attribute::utimensat;

    __NR_getxattr => xattr::get::<PATH>;
    __NR_lgetxattr => xattr::get::<LINK>;
    __NR_fgetxattr => xattr::get::<FILE>;
    __NR_setxattr => xattr::set::<PATH>, lacks "ACLs, file capabilities";
    __NR_lsetxattr => xattr::set::<LINK>, lacks "ACLs, file capabilities";
    __NR_fsetxattr => xattr::set::<FILE>, lacks "ACLs, file capabilities";
    __NR_listxattr => xattr::list::<PATH>;
    __NR_llistxattr => xattr::list::<LINK>;
    __NR_flistxattr => xattr::list::<FILE>;
    __NR_removexattr => xattr::remove::<PATH>;
    __NR_lremovexattr => xattr::remove::<LINK>;
    __NR_fremovexattr => xattr::remove::<FILE>;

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
    __NR_renameat2 => name::renameat2;

    __NR_mount => mount::mount, lacks "mounting on files in procfs and sysfs";
    __NR_umount2 => mount::umount2, lacks "MNT_EXPIRE";
    __NR_pivot_root => mount::pivot_root;

    __NR_mmap => memory::mmap, lacks "huge pages";
    __NR_munmap => memory::munmap;
    __NR_mprotect => memory::mprotect;
    __NR_mremap => memory::mremap;
    __NR_madvise => memory::madvise, lacks "huge and merged pages, poisoning";
    __NR_msync => memory::msync;
    __NR_brk => memory::brk;
    __NR_mlock => memory::mlock;
    __NR_mlock2 => memory::mlock2;
    __NR_munlock => memory::munlock;
    __NR_mlockall => memory::mlockall;
    __NR_munlockall => memory::munlockall;
    __NR_mincore => memory::mincore;
    __NR_mseal => memory::mseal;
    __NR_remap_file_pages => memory::remap_file_pages;
    __NR_set_mempolicy => node::set_mempolicy;
    __NR_get_mempolicy => node::get_mempolicy;
    __NR_mbind => node::mbind;
    __NR_migrate_pages => node::migrate_pages;
    __NR_move_pages => node::move_pages;
    __NR_process_madvise => inspect::process_madvise;

    __NR_clone => clone::clone, lacks "namespaces";
    __NR_clone3 => clone::clone3, lacks "namespaces, `CLONE_INTO_CGROUP`";
    __NR_unshare => clone::unshare, lacks "namespaces";

    __NR_execve => exec::execve;
    __NR_execveat => exec::execveat;

    __NR_exit => process::exit;
    __NR_exit_group => process::exit_group;
    __NR_wait4 => process::wait4;
    __NR_waitid => process::waitid;
    __NR_getpid => process::getpid;
    __NR_gettid => process::gettid;
    __NR_getppid => process::getppid;
    __NR_getpgid => process::getpgid;
    __NR_setpgid => process::setpgid;
    __NR_getsid => process::getsid;
    __NR_setsid => process::setsid;

    __NR_prctl => control::prctl, lacks "seccomp, PR_SET_MM, PR_SET_VMA, PR_SET_MDWE, CPU features";
    __NR_personality => control::personality, lacks "PER_LINUX32 and the flags for old programs";
    __NR_ioprio_get => control::ioprio_get;
    __NR_ioprio_set => control::ioprio_set;

    __NR_pidfd_open => pidfd::open;
    __NR_pidfd_send_signal => pidfd::send_signal, lacks "directories of /proc";
    __NR_pidfd_getfd => pidfd::getfd;

    __NR_ptrace => ptrace::ptrace, lacks "hardware breakpoints and watchpoints, seccomp, segment registers";
    __NR_restart_syscall => crate::tracee::restart_syscall;
    __NR_kcmp => inspect::kcmp, lacks "KCMP_IO, KCMP_SYSVSEM, KCMP_EPOLL_TFD";
    __NR_process_vm_readv => inspect::transfer::<false>;
    __NR_process_vm_writev => inspect::transfer::<true>;

    __NR_futex => futex::futex;
    __NR_futex_waitv => futex::vector::waitv;
    __NR_futex_wait => futex::vector::futex_wait;
    __NR_futex_wake => futex::vector::futex_wake;
    __NR_futex_requeue => futex::vector::futex_requeue;
    __NR_set_tid_address => futex::robust::set_tid_address;
    __NR_set_robust_list => futex::robust::set_robust_list;
    __NR_get_robust_list => futex::robust::get_robust_list;
    __NR_membarrier => barrier::membarrier, lacks "SYNC_CORE, RSEQ";

    __NR_rt_sigaction => signal::sigaction;
    __NR_rt_sigprocmask => signal::sigprocmask;
    __NR_rt_sigpending => signal::sigpending;
    __NR_rt_sigsuspend => signal::sigsuspend;
    __NR_rt_sigtimedwait => signal::sigtimedwait;
    __NR_rt_sigreturn => signal_frame::sigreturn;
    __NR_rt_sigqueueinfo => signal::sigqueueinfo;
    __NR_rt_tgsigqueueinfo => signal::tgsigqueueinfo;
    __NR_sigaltstack => signal_frame::sigaltstack;
    __NR_kill => signal::kill;
    __NR_tkill => signal::tkill;
    __NR_tgkill => signal::tgkill;

    __NR_getuid => identity::get_real::<USER>;
    __NR_getgid => identity::get_real::<GROUP>;
    __NR_geteuid => identity::get_effective::<USER>;
    __NR_getegid => identity::get_effective::<GROUP>;
    __NR_getresuid => identity::get_res::<USER>;
    __NR_getresgid => identity::get_res::<GROUP>;
    __NR_setuid => identity::set::<USER>;
    __NR_setgid => identity::set::<GROUP>;
    __NR_setreuid => identity::set_re::<USER>;
    __NR_setregid => identity::set_re::<GROUP>;
    __NR_setresuid => identity::set_res::<USER>;
    __NR_setresgid => identity::set_res::<GROUP>;
    __NR_setfsuid => identity::set_fs::<USER>;
    __NR_setfsgid => identity::set_fs::<GROUP>;
    __NR_getgroups => identity::getgroups;
    __NR_setgroups => identity::setgroups;
    __NR_capget => capability::capget;
    __NR_capset => capability::capset;

    __NR_prlimit64 => resource::prlimit;
    __NR_getrlimit => resource::getrlimit;
    __NR_setrlimit => resource::setrlimit;
    __NR_getrusage => resource::getrusage, lacks "memory, faults, I/O";
    __NR_times => resource::times;

    __NR_sched_yield => schedule::sched_yield;
    __NR_getcpu => schedule::getcpu;
    __NR_sched_getaffinity => schedule::getaffinity;
    __NR_sched_setaffinity => schedule::setaffinity;
    __NR_getpriority => schedule::getpriority;
    __NR_setpriority => schedule::setpriority;
    __NR_sched_getscheduler => schedule::getscheduler;
    __NR_sched_setscheduler => schedule::setscheduler, lacks "SCHED_DEADLINE";
    __NR_sched_setattr => schedule::setattr, lacks "SCHED_DEADLINE, clamps, custom slices";
    __NR_sched_getattr => schedule::getattr;
    __NR_sched_rr_get_interval => schedule::interval;
    __NR_sched_getparam => schedule::getparam;
    __NR_sched_setparam => schedule::setparam;
    __NR_sched_get_priority_max => schedule::priority_max;
    __NR_sched_get_priority_min => schedule::priority_min;

    __NR_clock_gettime => clock::clock_gettime;
    __NR_clock_getres => clock::clock_getres;
    __NR_gettimeofday => clock::gettimeofday;
    __NR_nanosleep => clock::nanosleep;
    __NR_clock_nanosleep => clock::clock_nanosleep;
    __NR_clock_settime => clock::clock_settime;
    __NR_settimeofday => clock::settimeofday;
    __NR_adjtimex => clock::adjtimex, lacks "slewing, leap seconds";
    __NR_clock_adjtime => clock::clock_adjtime, lacks "slewing, leap seconds";

    __NR_getitimer => timer::getitimer;
    __NR_setitimer => timer::setitimer;
    __NR_timer_create => timer::create;
    __NR_timer_settime => timer::settime;
    __NR_timer_gettime => timer::gettime;
    __NR_timer_getoverrun => timer::getoverrun;
    __NR_timer_delete => timer::delete;

    __NR_timerfd_create => timerfd::create;
    __NR_timerfd_settime => timerfd::settime;
    __NR_timerfd_gettime => timerfd::gettime;

    __NR_signalfd4 => signalfd::signalfd4;

    __NR_msgget => sysv::msgget;
    __NR_msgsnd => sysv::msgsnd;
    __NR_msgrcv => sysv::msgrcv;
    __NR_msgctl => sysv::msgctl;
    __NR_semget => sysv::semget;
    __NR_semop => sysv::semop;
    __NR_semtimedop => sysv::semtimedop;
    __NR_semctl => sysv::semctl;
    __NR_shmget => sysv::shmget, lacks "SHM_HUGETLB";
    __NR_shmat => sysv::shmat;
    __NR_shmdt => sysv::shmdt;
    __NR_shmctl => sysv::shmctl;

    __NR_mq_open => mqueue::open;
    __NR_mq_unlink => mqueue::unlink;
    __NR_mq_timedsend => mqueue::timedsend;
    __NR_mq_timedreceive => mqueue::timedreceive;
    __NR_mq_notify => mqueue::notify, lacks "SIGEV_THREAD";
    __NR_mq_getsetattr => mqueue::getsetattr;

    __NR_uname => system::uname;
    __NR_sethostname => system::sethostname;
    __NR_setdomainname => system::setdomainname;
    __NR_sysinfo => system::sysinfo, lacks "load averages";
    __NR_getrandom => system::getrandom;
    __NR_reboot => system::reboot;
};
