// Where a new program's parts are put.
#include "support.h"
#include <sys/auxv.h>
#include <sys/personality.h>

enum { STACK, MAPPING, HEAP, CODE, PARTS, RUNS = 4 };

PROGRAM(write_addresses) {
    long places[PARTS] = {(long)&places / PAGE, (long)map_anonymous(1, MAP_PRIVATE),
                          (long)sbrk(0) - (long)write_addresses, (long)write_addresses};
    EQ(write(100, places, sizeof places), sizeof places);
}

// A bit for each part that is not in the same place every time.
static int moving_parts(void) {
    struct pipe pipe = make_pipe();
    OK(dup2(pipe.write, 100));
    long places[RUNS][PARTS];
    int moved = 0;
    for (int run = 0; run < RUNS; run++) {
        IN_CHILD (child) {
            exec_program("write_addresses");
        }
        EXITS(child, 0);
        EQ(read(pipe.read, places[run], sizeof places[run]), sizeof places[run]);
        for (int part = 0; part < PARTS; part++)
            moved |= (places[run][part] != places[0][part]) << part;
    }
    return moved;
}

TEST(stack_mappings_heap_and_code_move) {
    bool position_independent = (unsigned long)moving_parts > UINT32_MAX;
    EQ(moving_parts(), 1 << STACK | 1 << MAPPING | 1 << HEAP | position_independent << CODE);
}

TEST(personality_keeps_them_still) {
    OK(personality(ADDR_NO_RANDOMIZE));
    EQ(moving_parts(), 0);
}
