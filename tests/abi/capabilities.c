// Capabilities: how they change, and what each one permits.
#include "support.h"
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/auxv.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

#define BIT(capability) (1UL << (capability))

struct sets {
    unsigned long effective, permitted, inheritable;
};

static struct sets sets_of(pid_t thread) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, thread};
    struct __user_cap_data_struct data[2];
    OK(syscall(SYS_capget, &header, data));
#define WHOLE(set) (data[0].set | (unsigned long)data[1].set << 32)
    return (struct sets){WHOLE(effective), WHOLE(permitted), WHOLE(inheritable)};
}

static long set_sets(unsigned long effective, unsigned long permitted, unsigned long inheritable) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct data[2] = {{effective, permitted, inheritable},
                                             {effective >> 32, permitted >> 32, inheritable >> 32}};
    return syscall(SYS_capset, &header, data);
}

static void use_only(unsigned long effective) {
    OK(set_sets(effective, sets_of(0).permitted, 0));
}

static void become_but_keep(uid_t user) {
    OK(prctl(PR_SET_KEEPCAPS, 1));
    become(user);
}

TEST(header_is_checked) {
    struct __user_cap_header_struct header = {0, 0};
    struct __user_cap_data_struct data[2] = {{0}, {1, 2, 3}};
    OK(syscall(SYS_capget, &header, NULL));
    EQ(header.version, _LINUX_CAPABILITY_VERSION_3);
    header.version = 0;
    FAILS(syscall(SYS_capget, &header, data), EINVAL);
    FAILS(syscall(SYS_capget, unmapped_page(), data), EFAULT);
    FAILS(syscall(SYS_capget, &header, unmapped_page()), EFAULT);
    FAILS(syscall(SYS_capset, unmapped_page(), data), EFAULT);
    FAILS(syscall(SYS_capset, &header, unmapped_page()), EFAULT);
    header.version = _LINUX_CAPABILITY_VERSION_1;
    OK(syscall(SYS_capget, &header, data));
    CHECK(data[0].effective & BIT(CAP_KILL) && data[1].permitted == 2);
    header.pid = -1;
    FAILS(syscall(SYS_capget, &header, data), EINVAL);
    header.pid = INT32_MAX;
    FAILS(syscall(SYS_capget, &header, data), ESRCH);
    header.pid = getppid();
    FAILS(syscall(SYS_capset, &header, data), EPERM);
}

TEST(dropped_ones_do_not_come_back) {
    OK(set_sets(0, BIT(CAP_KILL) | BIT(CAP_SYSLOG), 0));
    OK(set_sets(BIT(CAP_SYSLOG), BIT(CAP_SYSLOG), BIT(CAP_KILL)));
    FAILS(set_sets(0, BIT(CAP_KILL), 0), EPERM);
    FAILS(set_sets(BIT(CAP_KILL), BIT(CAP_SYSLOG), 0), EPERM);
    FAILS(set_sets(0, 0, BIT(CAP_CHOWN)), EPERM);
    IN_CHILD (child) {
        struct sets parents = sets_of(getppid());
        EQ(parents.effective, BIT(CAP_SYSLOG));
        EQ(parents.inheritable, BIT(CAP_KILL));
    }
    EXITS(child, 0);
}

TEST(sets_follow_the_user_ids) {
    unsigned long all = sets_of(0).permitted;
    setfsuid(USER);
    EQ(sets_of(0).effective & (BIT(CAP_CHOWN) | BIT(CAP_KILL)), BIT(CAP_KILL));
    setfsuid(0);
    EQ(sets_of(0).effective, all);
    OK(seteuid(USER));
    CHECK(sets_of(0).effective == 0 && sets_of(0).permitted == all);
    OK(seteuid(0));
    EQ(sets_of(0).effective, all);
    IN_CHILD (child) {
        become_but_keep(USER);
        CHECK(sets_of(0).effective == 0 && sets_of(0).permitted == all);
    }
    EXITS(child, 0);
    become(USER);
    EQ(sets_of(0).permitted, 0);
}

TEST(each_one_opens_its_own_door_to_files) {
    OK(fchmod(make_file("secret", ""), 0600));
    become_but_keep(USER);
    use_only(BIT(CAP_DAC_READ_SEARCH));
    OK(open("secret", O_RDONLY));
    FAILS(open("secret", O_RDWR), EACCES);
    FAILS(access("secret", R_OK), EACCES);
    use_only(BIT(CAP_DAC_OVERRIDE));
    OK(open("secret", O_RDWR));
    FAILS(chmod("secret", 0644), EPERM);
    FAILS(mknod("node", S_IFCHR | 0600, makedev(1, 3)), EPERM);
    use_only(BIT(CAP_DAC_OVERRIDE) | BIT(CAP_MKNOD));
    OK(mknod("node", S_IFCHR | 0600, makedev(1, 3)));
    use_only(BIT(CAP_FOWNER));
    OK(chmod("secret", 02640));
    EQ(stat_of("secret").st_mode & 07777, 0640);
    FAILS(open("secret", O_RDONLY), EACCES);
    FAILS(chown("secret", USER, -1), EPERM);
    use_only(BIT(CAP_CHOWN));
    OK(chown("secret", OTHER_USER, 77));
    FAILS(chroot("."), EPERM);
    use_only(BIT(CAP_SYS_CHROOT));
    OK(chroot("."));
}

TEST(root_without_them_is_an_ordinary_user) {
    struct pipe ready = make_pipe();
    OK(fchown(make_file("theirs", ""), USER, USER));
    IN_CHILD (child) {
        become(USER);
        post(ready);
        wait_to_be_killed();
    }
    await(ready);
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    use_only(0);
    FAILS(open("theirs", O_WRONLY), EACCES);
    FAILS(kill(child, SIGKILL), EPERM);
    FAILS(setuid(USER), EPERM);
    FAILS(setgid(USER), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
    FAILS(setpriority(PRIO_PROCESS, 0, -19), EACCES);
    FAILS(setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}), EPERM);
    FAILS(prctl(PR_CAPBSET_DROP, CAP_KILL), EPERM);
    use_only(BIT(CAP_KILL));
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

// Exits with a bit each for CAP_KILL in effect, CAP_CHOWN in effect, and a secure start.
PROGRAM(show_capabilities) {
    unsigned long effective = sets_of(0).effective;
    exit((effective >> CAP_KILL & 1) | (effective >> CAP_CHOWN & 1) << 1 |
         getauxval(AT_SECURE) << 2 | prctl(PR_GET_KEEPCAPS) << 3);
}

static int after_exec(void) {
    IN_CHILD (child) {
        exec_program("show_capabilities");
    }
    return WEXITSTATUS(wait_status(child, 0));
}

TEST(exec_gives_root_the_bounding_set) {
    OK(prctl(PR_CAPBSET_DROP, CAP_CHOWN));
    EQ(prctl(PR_CAPBSET_READ, CAP_CHOWN), 0);
    EQ(prctl(PR_CAPBSET_READ, CAP_KILL), 1);
    FAILS(prctl(PR_CAPBSET_READ, 64), EINVAL);
    FAILS(set_sets(0, 0, BIT(CAP_CHOWN)), EPERM);
    OK(set_sets(0, 0, 0));
    EQ(after_exec(), 1);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EQ(after_exec(), 0);
}

TEST(only_ambient_ones_survive_a_users_exec) {
    become_but_keep(USER);
    FAILS(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0), EPERM);
    unsigned long both = BIT(CAP_KILL) | BIT(CAP_CHOWN);
    OK(set_sets(both, both, both));
    EQ(after_exec(), 0);
    OK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_CHOWN, 0, 0));
    EQ(after_exec(), 2);
    EQ(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_CHOWN, 0, 0), 1);
    OK(set_sets(both, both, 0));
    EQ(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_CHOWN, 0, 0), 0);
}

TEST(secure_bits_take_the_meaning_from_uid_0_and_lock) {
    int bits = SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP;
    OK(prctl(PR_SET_SECUREBITS, bits));
    EQ(prctl(PR_GET_SECUREBITS), bits);
    FAILS(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT_LOCKED), EPERM);
    FAILS(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT), EPERM);
    EQ(after_exec(), 0);
    become(USER);
    OK(access(".", W_OK));
    OK(setuid(0));
}

static struct pipe changed, moved;

static void *as_another_user(void *unused) {
    OK(syscall(SYS_setresuid, USER, USER, USER));
    OK(chdir("inner"));
    post(changed);
    await(moved);
    FAILS(open("secret", O_RDONLY), EACCES);
    EQ(umask(0), 077);
    return unused;
}

TEST(threads_share_a_directory_but_not_credentials) {
    changed = make_pipe(), moved = make_pipe();
    OK(fchmod(make_file("secret", ""), 0600));
    OK(mkdir("inner", 0755));
    pthread_t thread = start_thread(as_another_user, NULL);
    await(changed);
    OK(open("../secret", O_RDONLY));
    OK(chdir(".."));
    umask(077);
    IN_CHILD (child) {
        OK(chdir("/"));
    }
    EXITS(child, 0);
    post(moved);
    join(thread);
    EQ(umask(0), 0);
}
