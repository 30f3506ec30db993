//! The calls that only x86_64 has, each with its handler and with what it lacks.

use super::legacy;
use crate::calls::signal;
use crate::dispatch::{Call, Name, calls, names};

pub const CALLS: &[Call] = calls! {
    __NR_open => legacy::open;
    __NR_creat => legacy::creat;
    __NR_pipe => legacy::pipe;
    __NR_eventfd => legacy::eventfd;
    __NR_getdents => legacy::getdents;
    __NR_inotify_init => legacy::inotify_init;
    __NR_dup2 => legacy::dup2;
    __NR_stat => legacy::stat;
    __NR_lstat => legacy::lstat;
    __NR_access => legacy::access;
    __NR_mkdir => legacy::mkdir;
    __NR_mknod => legacy::mknod;
    __NR_rmdir => legacy::rmdir;
    __NR_unlink => legacy::unlink;
    __NR_rename => legacy::rename;
    __NR_link => legacy::link;
    __NR_symlink => legacy::symlink;
    __NR_readlink => legacy::readlink;
    __NR_chmod => legacy::chmod;
    __NR_chown => legacy::chown;
    __NR_lchown => legacy::lchown;
    __NR_utime => legacy::utime;
    __NR_utimes => legacy::utimes;
    __NR_futimesat => legacy::futimesat;
    __NR_poll => legacy::poll;
    __NR_select => legacy::select;
    __NR_epoll_create => legacy::epoll_create;
    __NR_epoll_wait => legacy::epoll_wait;
    __NR_fork => legacy::fork;
    __NR_vfork => legacy::vfork;
    __NR_getpgrp => legacy::getpgrp;
    __NR_alarm => legacy::alarm;
    __NR_time => legacy::time;
    __NR_signalfd => legacy::signalfd;
    __NR_arch_prctl => legacy::arch_prctl, lacks "all but the FS base";

    __NR_pause => signal::pause;
};

pub const NAMES: &[Name] = names! {
    __NR__sysctl, __NR_access, __NR_afs_syscall, __NR_alarm, __NR_arch_prctl, __NR_chmod,
    __NR_chown, __NR_creat, __NR_create_module, __NR_dup2, __NR_epoll_create, __NR_epoll_ctl_old,
    __NR_epoll_wait, __NR_epoll_wait_old, __NR_eventfd, __NR_fork, __NR_futimesat,
    __NR_get_kernel_syms, __NR_get_thread_area, __NR_getdents, __NR_getpgrp, __NR_getpmsg,
    __NR_inotify_init, __NR_ioperm, __NR_iopl, __NR_lchown, __NR_link, __NR_lstat, __NR_mkdir,
    __NR_mknod, __NR_modify_ldt, __NR_open, __NR_pause, __NR_pipe, __NR_poll, __NR_putpmsg,
    __NR_query_module, __NR_readlink, __NR_rename, __NR_rmdir, __NR_security, __NR_select,
    __NR_set_thread_area, __NR_signalfd, __NR_stat, __NR_symlink, __NR_sysfs, __NR_time,
    __NR_tuxcall, __NR_unlink, __NR_uretprobe, __NR_uselib, __NR_ustat, __NR_utime, __NR_utimes,
    __NR_vfork, __NR_vserver,
};
