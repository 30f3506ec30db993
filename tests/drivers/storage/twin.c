// The steps of xtask/src/test/drivers/twin.rs, whose container is `victim` and whose twin is `twin`.
#include "fixtures.h"
// The ioctl.
#include "../../../driver-container/linux/arch/tessera/twin/sleep.h"
#include <glob.h>
#include <linux/nvme_ioctl.h>

#define CONTROLLER "/dev/nvme0"

// The host makes the nth MiB after the middle fail: on a write, on a read, and on two writes in a row.
static void meet_an_error(const struct disk *disk, int nth) {
    int fd = open_raw(disk);
    long offset = disk->size / 2 + (nth + 1) * MIB;
    store_words(fd, offset - 64 * KIB, 256 * KIB, 7);
    expect_words(fd, offset - 64 * KIB, 256 * KIB, 7);
}

// Returns the process that keeps it asleep until SIGUSR1, and whose ioctl must give `error`.
static pid_t put_to_sleep(int error) {
    int controller = OK(open(CONTROLLER, O_RDWR));
    IN_CHILD(sleeper) {
        handle(SIGUSR1, count_signal, 0);
        EQ(ioctl(controller, TESSERA_NVME_SLEEP, 0) ? errno : 0, error);
    }
    // Linux refuses an open of a controller that is not live.
    for (int fd; (fd = open(CONTROLLER, O_RDWR)) != -1; usleep(2000))
        close(fd);
    FAILS(ioctl(controller, TESSERA_NVME_SLEEP, 1), EBUSY);
    return sleeper;
}

static void sleep_for_a_while(const struct disk *disk) {
    int fd = open_raw(disk);
    pid_t sleeper = put_to_sleep(0);
    IN_CHILD(reader) { expect_words(fd, 0, 16 * PAGE, disk->seed); }
    usleep(300000);
    EQ(waitpid(reader, NULL, WNOHANG), 0);
    OK(kill(sleeper, SIGUSR1));
    EXITS(sleeper, 0);
    EXITS(reader, 0);
}

void disturb_twin(const char *how, const struct disk *disk, int round) {
    if (!strcmp(how, "error")) {
        meet_an_error(disk, round);
    } else if (!strcmp(how, "reset")) {
        OK(ioctl(OK(open(CONTROLLER, O_RDWR)), NVME_IOCTL_RESET));
    } else if (!strcmp(how, "suspend")) {
        sleep_for_a_while(disk);
    } else {
        STREQ(how, "kill");
        restart_service("twin");
    }
}

PROGRAM(count_disks) {
    glob_t found;
    EQ(glob("/sys/block/nvme*", 0, NULL, &found), 0);
    printf("%zu\n", found.gl_pathc);
}

PROGRAM(sleep_for_a_set_time) {
    int controller = OK(open(CONTROLLER, O_RDWR));
    FAILS(ioctl(controller, TESSERA_NVME_SLEEP, -1L), EINVAL);
    long began = now(CLOCK_MONOTONIC);
    OK(ioctl(controller, TESSERA_NVME_SLEEP, 500));
    CHECK(now(CLOCK_MONOTONIC) - began >= 500 * MILLISECOND);
}

PROGRAM(kill_the_container_in_its_sleep) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk);
    pid_t sleeper = put_to_sleep(EIO);
    IN_CHILD(reader) { expect_words(fd, 0, 16 * PAGE, disk.seed); }
    restart_service("victim");
    EXITS(sleeper, 0);
    EXITS(reader, 0);
}

PROGRAM(kill_both) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk);
    const char *services[] = {"twin", "victim", "twin"};
    for (int first = 0; first < 2; first++) {
        long starts[] = {starts_of("twin"), starts_of("victim")};
        kill_service(services[first]);
        kill_service(services[first + 1]);
        expect_words(fd, 0, 16 * PAGE, disk.seed);
        await_start("twin", starts[0] + 1);
        await_start("victim", starts[1] + 1);
    }
}

// Formats a namespace with sectors of 4 KiB, where fs knows of 512 bytes.
PROGRAM(change_the_sectors) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk), controller = OK(open(arguments[1], O_RDWR));
    struct nvme_admin_cmd format = {.opcode = 0x80, .nsid = 1, .cdw10 = 4};
    EQ(ioctl(controller, NVME_IOCTL_ADMIN_CMD, &format), 0);
    FAILS(pwrite(fd, map_anonymous(1, MAP_PRIVATE), PAGE, 0), EIO);
    format.cdw10 = 0;
    EQ(ioctl(controller, NVME_IOCTL_ADMIN_CMD, &format), 0);
    EVENTUALLY(pwrite(fd, map_anonymous(1, MAP_PRIVATE), PAGE, 0) == PAGE);
    store_words(fd, 0, 16 * PAGE, disk.seed);
    expect_words(fd, 0, 16 * PAGE, disk.seed);
}
