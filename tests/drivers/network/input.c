// USB keyboards and pointers, through evdev. QEMU gives an event to the newest device that takes it.
#include "monitor.h"
#include <linux/input.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#define KEYBOARD "QEMU QEMU USB Keyboard"
// The ports of the keyboard that is there from the start, and of one that comes later.
#define FIRST "-1/input0"
#define LATER "-4/input0"
enum { INPUT_MAJOR = 13, PATIENCE_MILLIS = 60000 };

// The device with this name whose physical path ends so, or -1.
static int look_for(const char *name, const char *port, int flags) {
    for (int number = 0; number < 16; number++) {
        char its_name[80] = "", path[80] = "";
        int fd = open(text("/dev/input/event%d", number), flags);
        ioctl(fd, EVIOCGNAME(sizeof its_name), its_name);
        ioctl(fd, EVIOCGPHYS(sizeof path), path);
        if (!strcmp(its_name, name) && strstr(path, port))
            return fd;
        close(fd);
    }
    return -1;
}

static int await_device(const char *name, const char *port, int flags) {
    int fd;
    EVENTUALLY((fd = look_for(name, port, flags)) != -1);
    return fd;
}

static int keyboard(int flags) { return await_device(KEYBOARD, FIRST, flags); }

static void send_events(const char *events) {
    ask_qemu("input-send-event", "'events': [%s]", events);
}

static void type(const char *key) {
#define KEY_EVENT "{'type': 'key', 'data': {'down': %s, 'key': {'type': 'qcode', 'data': '%s'}}}"
    send_events(text(KEY_EVENT ", " KEY_EVENT, "true", key, "false", key));
}

// A key that a slow machine sees as held is repeated, with a report whose value is 1.
static struct input_event next_event(int fd) {
    struct input_event event;
    do
        EQ(read(fd, &event, sizeof event), sizeof event);
    while ((event.type == EV_KEY && event.value == 2) || (event.type == EV_SYN && event.value));
    return event;
}

#define EXPECT(fd, kind, number, amount)                                                           \
    ({                                                                                             \
        struct input_event event_ = next_event(fd);                                                \
        if (event_.type != (kind) || event_.code != (number) || event_.value != (amount))          \
            FAIL("got %d, %d and %d, not " #kind ", " #number " and %d", event_.type, event_.code, \
                 event_.value, amount);                                                            \
    })

// `usage` is the key's number in the HID usage tables.
static void expect_stroke(int fd, int key, int usage) {
    for (int down = 1; down >= 0; down--) {
        EXPECT(fd, EV_MSC, MSC_SCAN, 0x70000 + usage);
        EXPECT(fd, EV_KEY, key, down);
        EXPECT(fd, EV_SYN, SYN_REPORT, 0);
    }
}

static void expect_a(int fd) { expect_stroke(fd, KEY_A, 4); }

static int readiness(int fd, int millis) {
    struct pollfd entry = {fd, POLLIN, 0};
    OK(poll(&entry, 1, millis));
    return entry.revents;
}

// A child that types once its parent is asleep.
static pid_t type_when_blocked(const char *key) {
    IN_CHILD(typist) {
        EVENTUALLY(strstr(contents(text("/proc/%d/stat", getppid())), ") S "));
        type(key);
    }
    return typist;
}

GUEST_TEST(a_blocked_read_gets_the_keys_in_order) {
    int fd = keyboard(O_RDONLY);
    pid_t typist = type_when_blocked("a");
    expect_a(fd);
    EXITS(typist, 0);
    type("z");
    type("ret");
    expect_stroke(fd, KEY_Z, 0x1d);
    expect_stroke(fd, KEY_ENTER, 0x28);
}

GUEST_TEST(a_blocked_read_ends_at_a_signal) {
    struct input_event event;
    int fd = keyboard(O_RDONLY);
    handle(SIGALRM, count_signal, 0);
    tick_every(20000);
    FAILS(read(fd, &event, sizeof event), EINTR);
    tick_every(0);
    IN_CHILD(reader) { next_event(fd); }
    EVENTUALLY(strstr(contents(text("/proc/%d/stat", reader)), ") S "));
    end_process(reader);
    type("a");
    expect_a(fd);
}

GUEST_TEST(a_read_takes_only_whole_events) {
    struct input_event events[2];
    int fd = keyboard(O_RDONLY | O_NONBLOCK);
    FAILS(read(fd, events, sizeof events), EAGAIN);
    FAILS(read(fd, events, sizeof *events - 1), EINVAL);
    FAILS(lseek(fd, 0, SEEK_SET), ESPIPE);
    int witness = keyboard(O_RDONLY);
    type("a");
    expect_a(witness);
    EQ(read(fd, events, sizeof events - 1), sizeof *events);
    EQ(events->type, EV_MSC);
    FAILS(read(fd, unmapped_page(), sizeof *events), EFAULT);
}

GUEST_TEST(poll_waits_for_a_key) {
    int fd = keyboard(O_RDONLY);
    for (int round = 0; round < 2; round++) {
        EQ(readiness(fd, 0), 0);
        pid_t typist = type_when_blocked("a");
        EQ(readiness(fd, PATIENCE_MILLIS), POLLIN);
        expect_a(fd);
        EXITS(typist, 0);
    }
}

GUEST_TEST(epoll_reports_levels_and_edges) {
    int fd = keyboard(O_RDONLY), witness = keyboard(O_RDONLY);
    int levels = OK(epoll_create1(0)), edges = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN, {.u32 = 7}};
    OK(epoll_ctl(levels, EPOLL_CTL_ADD, fd, &event));
    OK(epoll_ctl(edges, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET, {0}}));
    pid_t typist = type_when_blocked("a");
    EQ(epoll_wait(levels, &event, 1, PATIENCE_MILLIS), 1);
    CHECK(event.events == EPOLLIN && event.data.u32 == 7);
    EXITS(typist, 0);
    // The second stroke is an edge though the first has not been read.
    for (int stroke = 0; stroke < 2; stroke++) {
        if (stroke)
            type("a");
        expect_a(witness);
        EQ(epoll_wait(edges, &event, 1, PATIENCE_MILLIS), 1);
        EQ(epoll_wait(edges, &event, 1, 0), 0);
        EQ(epoll_wait(levels, &event, 1, 0), 1);
    }
    expect_a(fd);
    expect_a(fd);
    EQ(epoll_wait(levels, &event, 1, 0), 0);
}

GUEST_TEST(events_have_the_time_of_the_chosen_clock) {
    int clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC};
    OK(clock_settime(CLOCK_REALTIME, &(struct timespec){time(NULL) + 1000, 0}));
    for (size_t index = 0; index < COUNT(clocks); index++) {
        int fd = keyboard(O_RDONLY);
        if (index)
            OK(ioctl(fd, EVIOCSCLOCKID, &clocks[index]));
        long before = now(clocks[index]);
        int witness = keyboard(O_RDONLY);
        type("a");
        expect_a(witness);
        struct input_event event = next_event(fd);
        long at = event.input_event_sec * SECOND + event.input_event_usec * 1000;
        if (at < before - MILLISECOND || at > now(clocks[index]) + MILLISECOND)
            FAIL("clock %d: the event is %ld ns after the start", clocks[index], at - before);
    }
}

static bool has_bit(const unsigned char *bits, int bit) { return bits[bit / 8] >> bit % 8 & 1; }

GUEST_TEST(a_device_describes_itself) {
    int fd = keyboard(O_RDONLY), version;
    struct stat node;
    OK(fstat(fd, &node));
    CHECK(S_ISCHR(node.st_mode) && major(node.st_rdev) == INPUT_MAJOR);
    OK(ioctl(fd, EVIOCGVERSION, &version));
    EQ(version, EV_VERSION);
    struct input_id id;
    OK(ioctl(fd, EVIOCGID, &id));
    CHECK(id.bustype == BUS_USB && id.vendor == 0x627 && id.product == 1);

    // An answer is cut to the room, and the rest of the room is left alone.
    char name[40];
    memset(name, '.', sizeof name);
    EQ(ioctl(fd, EVIOCGNAME(4), name), 4);
    CHECK(!memcmp(name, "QEMU.", 5));
    EQ(ioctl(fd, EVIOCGNAME(sizeof name), name), sizeof KEYBOARD);
    CHECK(!strcmp(name, KEYBOARD) && name[sizeof KEYBOARD] == '.');
    FAILS(ioctl(fd, EVIOCGNAME(sizeof name), unmapped_page()), EFAULT);

    unsigned char bits[200];
    unsigned long kinds;
    EQ(ioctl(fd, EVIOCGBIT(0, sizeof kinds), &kinds), sizeof kinds);
    EQ(kinds, 1 << EV_SYN | 1 << EV_KEY | 1 << EV_MSC | 1 << EV_LED | 1 << EV_REP);
    EQ(ioctl(fd, EVIOCGBIT(EV_KEY, sizeof bits), bits), KEY_CNT / 8);
    CHECK(has_bit(bits, KEY_A) && has_bit(bits, KEY_F12) && !has_bit(bits, BTN_LEFT));
    FAILS(ioctl(fd, EVIOCGBIT(EV_MAX, sizeof bits), bits), EINVAL);
}

GUEST_TEST(a_grab_keeps_events_from_other_readers) {
    int holder = keyboard(O_RDONLY), other = keyboard(O_RDONLY);
    OK(ioctl(holder, EVIOCGRAB, 1));
    FAILS(ioctl(other, EVIOCGRAB, 1), EBUSY);
    FAILS(ioctl(other, EVIOCGRAB, 0), EINVAL);
    type("z");
    expect_stroke(holder, KEY_Z, 0x1d);
    EQ(readiness(other, 0), 0);

    OK(ioctl(holder, EVIOCGRAB, 0));
    type("a");
    expect_a(holder);
    expect_a(other);
    OK(ioctl(holder, EVIOCGRAB, 1));
    OK(close(holder));
    OK(ioctl(other, EVIOCGRAB, 1));
}

GUEST_TEST(a_write_lights_a_lamp) {
    int fd = keyboard(O_RDWR);
    for (int on = 1; on >= 0; on--) {
        struct input_event events[2] = {{.type = EV_LED, .code = LED_CAPSL, .value = on}};
        unsigned char lamps[8];
        EQ(write(fd, events, sizeof events), sizeof events);
        OK(ioctl(fd, EVIOCGLED(sizeof lamps), lamps));
        EQ(has_bit(lamps, LED_CAPSL), on);
    }
}

#define MOTION(kind, axis, value)                                                                  \
    "{'type': '" kind "', 'data': {'axis': '" axis "', 'value': " #value "}}"
#define BUTTON(down) "{'type': 'btn', 'data': {'button': 'left', 'down': " #down "}}"

// A pointer gets QEMU's events only once its driver has asked it for one, which is after `open`.
static void await_pointer(int fd, const char *motion) {
    EVENTUALLY((send_events(motion), readiness(fd, 200) == POLLIN));
    while (readiness(fd, 200))
        next_event(fd);
}

GUEST_TEST(a_mouse_moves_and_clicks) {
    int fd = await_device("QEMU QEMU USB Mouse", "", O_RDONLY);
    await_pointer(fd, MOTION("rel", "x", 1));
    send_events(MOTION("rel", "x", 25) "," MOTION("rel", "y", -7));
    EXPECT(fd, EV_REL, REL_X, 25);
    EXPECT(fd, EV_REL, REL_Y, -7);
    EXPECT(fd, EV_SYN, SYN_REPORT, 0);
    for (int down = 1; down >= 0; down--) {
        send_events(down ? BUTTON(true) : BUTTON(false));
        EXPECT(fd, EV_MSC, MSC_SCAN, 0x90001);
        EXPECT(fd, EV_KEY, BTN_LEFT, down);
        EXPECT(fd, EV_SYN, SYN_REPORT, 0);
    }
}

// It is not there all the time, or it would take the mouse's clicks.
GUEST_TEST(a_tablet_gives_positions) {
    ask_qemu("device_add", "'driver': 'usb-tablet', 'id': 'tablet', 'port': '3'");
    int fd = await_device("QEMU QEMU USB Tablet", "", O_RDONLY);
    await_pointer(fd, MOTION("abs", "x", 1));
    send_events(MOTION("abs", "x", 1000) "," MOTION("abs", "y", 30000));
    EXPECT(fd, EV_ABS, ABS_X, 1000);
    EXPECT(fd, EV_ABS, ABS_Y, 30000);
    EXPECT(fd, EV_SYN, SYN_REPORT, 0);
    struct input_absinfo axis;
    OK(ioctl(fd, EVIOCGABS(ABS_Y), &axis));
    CHECK(axis.value == 30000 && axis.minimum == 0 && axis.maximum == 32767);
    ask_qemu("device_del", "'id': 'tablet'");
}

GUEST_TEST(a_keyboard_comes_and_goes_after_boot) {
    for (int round = 0; round < 2; round++) {
        struct input_event event;
        EQ(look_for(KEYBOARD, LATER, O_RDONLY), -1);
        ask_qemu("device_add", "'driver': 'usb-kbd', 'id': 'later', 'port': '4'");
        int fd = await_device(KEYBOARD, LATER, O_RDONLY);
        type("a");
        expect_a(fd);
        EQ(readiness(fd, 0), 0);
        IN_CHILD(reader) { FAILS(read(fd, &event, sizeof event), ENODEV); }
        ask_qemu("device_del", "'id': 'later'");
        EXITS(reader, 0);
        EQ(readiness(fd, PATIENCE_MILLIS), POLLERR | POLLHUP);
        FAILS(ioctl(fd, EVIOCGRAB, 1), ENODEV);
        OK(close(fd));
    }
}

GUEST_TEST(the_keyboard_serves_again_after_its_container_is_killed) {
    struct input_event event;
    int old = keyboard(O_RDONLY);
    IN_CHILD(reader) { FAILS(read(old, &event, sizeof event), EIO); }
    IN_CHILD(poller) { CHECK(readiness(old, PATIENCE_MILLIS) & (POLLERR | POLLHUP)); }
    EVENTUALLY(strstr(contents(text("/proc/%d/stat", poller)), ") S "));
    restart_service("linux");
    EXITS(reader, 0);
    EXITS(poller, 0);
    int fd = keyboard(O_RDONLY);
    type("a");
    expect_a(fd);
    FAILS(read(old, &event, sizeof event), EIO);
}
