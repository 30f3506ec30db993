// System V's message queues, and through them the rules for keys and permissions.
#include "timing.h"
#include <grp.h>
#include <sys/msg.h>

struct message {
    long type;
    char text[8192];
};

static int new_queue(int mode) {
    return OK(msgget(IPC_PRIVATE, mode));
}

static int send_text(int queue, long type, const char *text, int flags) {
    static struct message message;
    message.type = type;
    return msgsnd(queue, &message, strlen(strcpy(message.text, text)), flags);
}

static const char *received(int queue, long type, int flags) {
    static struct message message;
    message.text[OK(msgrcv(queue, &message, 100, type, flags))] = 0;
    return message.text;
}

static struct msqid_ds status_of(int queue) {
    struct msqid_ds status;
    OK(msgctl(queue, IPC_STAT, &status));
    return status;
}

TEST(key_names_a_queue_until_it_is_removed) {
    key_t key = 0x54000000 | getpid();
    FAILS(msgget(key, 0600), ENOENT);
    int queue = OK(msgget(key, IPC_CREAT | IPC_EXCL | 0600));
    EQ(msgget(key, IPC_CREAT), queue);
    FAILS(msgget(key, IPC_CREAT | IPC_EXCL), EEXIST);
    EQ(status_of(queue).msg_perm.__key, key);
    OK(msgctl(queue, IPC_RMID, NULL));
    FAILS(msgget(key, 0), ENOENT);
    FAILS(send_text(queue, 1, "", 0), EINVAL);
}

TEST(type_chooses_the_message) {
    int queue = new_queue(0600);
    const char *texts[] = {"3", "2a", "2b", "5", "4"};
    for (unsigned i = 0; i < COUNT(texts); i++)
        OK(send_text(queue, *texts[i] - '0', texts[i], 0));
    FAILS(msgrcv(queue, &(struct message){0}, 9, -1, IPC_NOWAIT), ENOMSG);
    STREQ(received(queue, 3, MSG_COPY | IPC_NOWAIT), "5");
    STREQ(received(queue, -3, 0), "2a");
    STREQ(received(queue, 5, 0), "5");
    STREQ(received(queue, 3, MSG_EXCEPT), "2b");
    STREQ(received(queue, 0, 0), "3");
    STREQ(received(queue, INT64_MIN, 0), "4");
    OK(msgctl(queue, IPC_RMID, NULL));
}

TEST(long_message_stays_unless_it_may_be_cut) {
    struct message message = {0};
    int queue = new_queue(0600);
    FAILS(msgsnd(queue, &message, 1, 0), EINVAL);
    message.type = 1;
    FAILS(msgsnd(queue, &message, 1 << 20, 0), EINVAL);
    OK(send_text(queue, 7, "abcdef", 0));
    FAILS(msgrcv(queue, &message, 3, 0, 0), E2BIG);
    struct msqid_ds status = status_of(queue);
    CHECK(status.msg_qnum == 1 && status.msg_cbytes == 6 && status.msg_lspid == getpid());
    CHECK(labs(status.msg_stime - time(NULL)) < 60 && !status.msg_rtime);
    EQ(msgrcv(queue, &message, 3, 0, MSG_NOERROR), 3);
    STREQ(message.text, "abc");
    EQ(message.type, 7);
    OK(msgctl(queue, IPC_RMID, NULL));
}

TEST(senders_and_receivers_wait_for_each_other) {
    int queue = new_queue(0600);
    struct msqid_ds status = status_of(queue);
    status.msg_qbytes = 4;
    OK(msgctl(queue, IPC_SET, &status));
    OK(send_text(queue, 1, "full", 0));
    FAILS(send_text(queue, 1, "x", IPC_NOWAIT), EAGAIN);
    IN_CHILD (child) {
        OK(send_text(queue, 1, "more", 0));
        STREQ(received(queue, 2, 0), "last");
        FAILS(msgrcv(queue, &(struct message){0}, 9, 3, 0), EIDRM);
    }
    await_sleep_of(child);
    STREQ(received(queue, 1, 0), "full");
    STREQ(received(queue, 1, 0), "more");
    OK(send_text(queue, 2, "last", 0));
    while (status_of(queue).msg_lrpid != child)
        sleep_for(MILLISECOND);
    await_sleep_of(child);
    OK(msgctl(queue, IPC_RMID, NULL));
    EXITS(child, 0);
}

TEST(handler_interrupts_a_wait_in_spite_of_sa_restart) {
    int queue = new_queue(0600);
    handle(SIGALRM, count_signal, SA_RESTART);
    tick_every(2000);
    FAILS(msgrcv(queue, &(struct message){0}, 9, 0, 0), EINTR);
    OK(msgctl(queue, IPC_RMID, NULL));
}

TEST(mode_and_owner_decide_who_may_do_what) {
    int queue = new_queue(0642), given = new_queue(0600);
    struct msqid_ds status = status_of(given);
    status.msg_perm.uid = USER;
    OK(msgctl(given, IPC_SET, &status));
    IN_CHILD (other) {
        become(USER);
        OK(send_text(queue, 1, "in", 0));
        FAILS(msgctl(queue, IPC_STAT, &status), EACCES);
        FAILS(msgctl(queue, IPC_RMID, NULL), EPERM);
        status.msg_qbytes = 1 << 30;
        FAILS(msgctl(given, IPC_SET, &status), EPERM);
        OK(msgctl(given, IPC_RMID, NULL));
    }
    EXITS(other, 0);
    IN_CHILD (member) {
        OK(setgroups(1, &(gid_t){0}) | setgid(USER) | setuid(USER));
        FAILS(send_text(queue, 1, "", 0), EACCES);
        STREQ(received(queue, 0, 0), "in");
    }
    EXITS(member, 0);
    OK(msgctl(queue, IPC_RMID, NULL));
}

TEST(queues_can_be_listed_by_index) {
    struct msginfo info;
    struct msqid_ds status;
    int queue = new_queue(0600), found = 0;
    OK(send_text(queue, 1, "abc", 0));
    OK(msgctl(0, IPC_INFO, (void *)&info));
    CHECK(info.msgmax == 8192 && info.msgmnb == 16384 && info.msgmni == 32000);
    EQ(atoi(contents("/proc/sys/kernel/msgmnb")), info.msgmnb);
    for (int index = OK(msgctl(0, MSG_INFO, (void *)&info)); index >= 0; index--)
        found += (msgctl(index, MSG_STAT, &status) == queue) +
                 (msgctl(index, MSG_STAT_ANY, &status) == queue);
    EQ(found, 2);
    CHECK(info.msgpool >= 1 && info.msgmap >= 1 && info.msgtql >= 3);
    FAILS(msgctl(queue, 99, &status), EINVAL);
    OK(msgctl(queue, IPC_RMID, NULL));
}
