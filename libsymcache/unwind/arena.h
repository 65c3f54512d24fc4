/*
 * The kernel memory that holds tables. It is filled in a circle, so the oldest tables make room
 * for new ones; the walker asks for them again when it needs them. Takes no locks.
 */
#pragma once

#include "base/array.h"
#include "base/reader.h"
#include "unwind/abi.h"

struct placed_table {
    const uint8_t *source;
    uint32_t position, size;
};

struct arena {
    struct shared *shared;
    uint8_t *bytes;
    size_t capacity;
    size_t start; /* of the circle */
    size_t next;
    bool has_wrapped;
    ARRAY(struct placed_table) placed;
};

struct arena arena_of(struct shared *shared, uint8_t *bytes, size_t capacity);
void arena_free(struct arena *arena);

/*
 * Gives a file its table, whose bytes must stay where they are: files with the same ones share
 * a copy. False if it cannot fit.
 */
bool arena_place(struct arena *arena, uint32_t file, struct bytes table);

/* Whether a table that no walk has asked for yet may go in. A quarter is kept for those that do. */
bool arena_has_spare_room(const struct arena *arena, size_t size);

/* Sets one of the states before FIRST_TABLE. */
void arena_set_state(struct arena *arena, uint32_t file, uint32_t state);
