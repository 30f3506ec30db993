// User and group ids, and what they permit.
#include "support.h"
#include <grp.h>
#include <sys/time.h>

TEST(setuid_by_root_cannot_be_undone) {
    become(USER);
    uid_t real, effective, saved;
    OK(getresuid(&real, &effective, &saved));
    CHECK(real == USER && effective == USER && saved == USER);
    EQ(getegid(), USER);
    FAILS(setuid(0), EPERM);
    FAILS(setgid(0), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
}

TEST(saved_id_lets_privilege_return) {
    OK(setresuid(USER, USER, 0));
    EQ(geteuid(), USER);
    FAILS(seteuid(OTHER_USER), EPERM);
    FAILS(mkdir("directory", 0755), EACCES);
    OK(seteuid(0));
    EQ(getuid(), USER);
    OK(mkdir("directory", 0755));
}

TEST(supplementary_groups_grant_access) {
    OK(fchown(make_file("file", ""), 0, 77));
    OK(chmod("file", 0640));
    gid_t groups[4];
    OK(setgroups(2, (gid_t[]){55, 77}));
    EQ(getgroups(4, groups), 2);
    EQ(groups[1], 77);
    FAILS(getgroups(1, groups), EINVAL);
    OK(setgid(USER));
    OK(setuid(USER));
    OK(open("file", O_RDONLY));
    FAILS(open("file", O_WRONLY), EACCES);
}

TEST(owner_bits_win_over_the_others) {
    OK(fchown(make_file("file", ""), USER, USER));
    OK(chmod("file", 0066));
    OK(open("file", O_RDWR));
    become(USER);
    FAILS(open("file", O_RDONLY), EACCES);
    FAILS(truncate("file", 0), EACCES);
}

TEST(directories_need_search_and_write_permission) {
    OK(mkdir("closed", 0700));
    make_file("closed/file", "");
    make_file("file", "");
    become(USER);
    FAILS(open("closed/file", O_RDONLY), EACCES);
    FAILS(chdir("closed"), EACCES);
    FAILS(creat("new", 0644), EACCES);
    FAILS(unlink("file"), EACCES);
    FAILS(rename("file", "other"), EACCES);
}

TEST(sticky_directory_protects_other_users_files) {
    OK(chmod(".", 01777));
    make_file("theirs", "");
    become(USER);
    make_file("mine", "");
    EQ(stat_of("mine").st_uid, USER);
    FAILS(unlink("theirs"), EPERM);
    FAILS(rename("mine", "theirs"), EPERM);
    OK(unlink("mine"));
}

TEST(only_the_owner_changes_mode_and_times_and_only_root_the_owner) {
    make_file("theirs", "");
    OK(fchown(make_file("mine", ""), USER, USER));
    become(USER);
    FAILS(chmod("theirs", 0777), EPERM);
    FAILS(utimes("theirs", (struct timeval[2]){{1, 0}, {1, 0}}), EPERM);
    OK(chmod("mine", 0600));
    FAILS(chown("mine", OTHER_USER, -1), EPERM);
    FAILS(chown("mine", -1, OTHER_USER), EPERM);
}

TEST(access_uses_the_real_id) {
    OK(fchmod(make_file("file", ""), 0600));
    FAILS(access("file", X_OK), EACCES);
    OK(setresuid(USER, 0, 0));
    FAILS(access("file", R_OK), EACCES);
    OK(faccessat(AT_FDCWD, "file", R_OK, AT_EACCESS));
}

TEST(set_group_id_directory_passes_on_its_group) {
    OK(chown(".", 0, 77));
    OK(chmod(".", 02755));
    make_file("file", "");
    OK(mkdir("directory", 0755));
    EQ(stat_of("file").st_gid, 77);
    EQ(stat_of("directory").st_mode, S_IFDIR | 02755);
}

TEST(chown_clears_the_set_user_id_bit) {
    OK(fchmod(make_file("file", ""), 04755));
    OK(chown("file", USER, -1));
    EQ(stat_of("file").st_mode, S_IFREG | 0755);
}

TEST(user_cannot_signal_root_or_use_its_calls) {
    IN_CHILD (child) {
        become(USER);
        FAILS(kill(getppid(), SIGUSR1), EPERM);
        FAILS(chroot("."), EPERM);
        FAILS(nice(-1), EPERM);
    }
    EXITS(child, 0);
}

GUEST_TEST(signal_to_everyone_reaches_only_the_users_other_processes) {
    struct pipe ready = make_pipe();
    IN_CHILD (victim) {
        become(OTHER_USER);
        post(ready);
        wait_to_be_killed();
    }
    await(ready);
    IN_CHILD (sender) {
        become(OTHER_USER);
        OK(kill(-1, SIGTERM));
    }
    EXITS(sender, 0);
    KILLED(victim, SIGTERM);
}
