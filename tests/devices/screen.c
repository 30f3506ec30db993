// /dev/fb0. The program draws, and has the host look at QEMU's display after each step.
#include "../abi/support.h"
#include <linux/fb.h>
#include <sys/ioctl.h>

static int screen;
static struct fb_var_screeninfo mode;
static struct fb_fix_screeninfo fixed;

static void describe(void) {
    OK(ioctl(screen, FBIOGET_VSCREENINFO, &mode));
    OK(ioctl(screen, FBIOGET_FSCREENINFO, &fixed));
    EQ(fixed.visual, FB_VISUAL_TRUECOLOR);
    EQ(fixed.smem_len, fixed.line_length * mode.yres_virtual);
}

static uint32_t channel(uint8_t value, struct fb_bitfield field) {
    return value >> (8 - field.length) << field.offset;
}

// The host knows this picture too.
static char *draw(char *pixels, int shade) {
    for (unsigned y = 0, size = mode.bits_per_pixel / 8; y < mode.yres_virtual; y++)
        for (unsigned x = 0; x < mode.xres_virtual; x++) {
            uint32_t pixel = channel(x * 8, mode.red) | channel(y * 8, mode.green) |
                             channel(shade + y / 32 * 8, mode.blue);
            memcpy(pixels + y * fixed.line_length + x * size, &pixel, size);
        }
    return pixels;
}

static void have_host_look(int shade) {
    dprintf(1, "%u %u %u %d\n", mode.xres, mode.yres, mode.yoffset, shade);
    STREQ(take(0), "done\n");
}

static char *map_screen(void) {
    return OK(mmap(NULL, fixed.smem_len, READ_WRITE, MAP_SHARED, screen, 0));
}

static void writes_reads_and_seeks(void) {
    long len = fixed.smem_len;
    char *picture = draw(malloc(len), 0), *copy = malloc(len + 1);
    EQ(write(screen, picture, 1001), 1001);
    EQ(write(screen, picture + 1001, len), len - 1001);
    FAILS(write(screen, "x", 1), ENOSPC);
    FAILS(pwrite(screen, "x", 1, len + 1), EFBIG);
    EQ(read(screen, copy, 1), 0);
    EQ(lseek(screen, -len, SEEK_CUR), 0);
    EQ(read(screen, copy, len + 1), len);
    CHECK(!memcmp(picture, copy, len));
    FAILS(pread(screen, unmapped_page(), 1, 0), EFAULT);
    have_host_look(0);
}

static void mappings(void) {
    char *pixels = map_screen(), *copy = draw(malloc(fixed.smem_len), 0);
    CHECK(!memcmp(pixels, copy, fixed.smem_len));
    FAILS(mmap(NULL, fixed.smem_len + PAGE, PROT_READ, MAP_SHARED, screen, 0), EINVAL);
    EQ(pwrite(screen, "abc", 3, PAGE - 1), 3);
    CHECK(!memcmp(pixels + PAGE - 1, "abc", 3));
    draw(pixels, 32);
    EQ(pread(screen, copy, fixed.smem_len, 0), fixed.smem_len);
    CHECK(!memcmp(pixels, copy, fixed.smem_len));

    struct fb_var_screeninfo other = mode;
    other.bits_per_pixel = 16;
    FAILS(ioctl(screen, FBIOPUT_VSCREENINFO, &other), EBUSY);
    OK(close(screen));
    IN_CHILD(child) { draw(pixels, 64); }
    EXITS(child, 0);
    have_host_look(64);
    draw(pixels, 96);
    OK(munmap(pixels, fixed.smem_len));
    have_host_look(96);
    screen = OK(open("/dev/fb0", O_RDWR));
}

static void modes_and_panning(void) {
    for (unsigned depth = 16; depth <= 32; depth += 8) {
        struct fb_var_screeninfo wanted = {
            .xres = 320, .yres = 200, .yres_virtual = 400, .bits_per_pixel = depth};
        OK(ioctl(screen, FBIOPUT_VSCREENINFO, &wanted));
        describe();
        CHECK(!memcmp(&wanted, &mode, sizeof mode));
        CHECK(mode.xres_virtual == 320 && mode.yres == 200 && mode.bits_per_pixel == depth);
        char *pixels = draw(map_screen(), depth);
        have_host_look(depth);
        mode.yoffset = 201;
        FAILS(ioctl(screen, FBIOPAN_DISPLAY, &mode), EINVAL);
        mode.yoffset = 200;
        OK(ioctl(screen, FBIOPAN_DISPLAY, &mode));
        describe();
        EQ(mode.yoffset, 200);
        have_host_look(depth);
        OK(munmap(pixels, fixed.smem_len));
    }
    struct fb_var_screeninfo trial = {.xres = 64, .yres = 64, .activate = FB_ACTIVATE_TEST};
    OK(ioctl(screen, FBIOPUT_VSCREENINFO, &trial));
    EQ(trial.bits_per_pixel, 16);
    trial.xres = trial.yres = -1;
    FAILS(ioctl(screen, FBIOPUT_VSCREENINFO, &trial), EINVAL);
    OK(ioctl(screen, FBIOBLANK, FB_BLANK_NORMAL));
    OK(ioctl(screen, FBIOBLANK, FB_BLANK_UNBLANK));
    FAILS(ioctl(screen, FBIOBLANK, FB_BLANK_POWERDOWN + 1), EINVAL);
    have_host_look(32);
}

PROGRAM(draw_for_the_host) {
    screen = OK(open("/dev/fb0", O_RDWR));
    describe();
    writes_reads_and_seeks();
    mappings();
    modes_and_panning();
}
