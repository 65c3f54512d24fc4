#include "unwind/arena.h"

#include <stdlib.h>

struct arena arena_of(struct shared *shared, uint8_t *bytes, size_t capacity)
{
    return (struct arena){.shared = shared,
                          .bytes = bytes,
                          .capacity = capacity,
                          .start = FIRST_TABLE,
                          .next = FIRST_TABLE};
}

void arena_free(struct arena *arena)
{
    free(arena->placed.items);
}

void arena_set_state(struct arena *arena, uint32_t file, uint32_t state)
{
    __atomic_store_n(&arena->shared->files[file].table, state, __ATOMIC_RELEASE);
}

/* A walk that may have read one of these sees the count of evictions change, and gives up. */
static void evict(struct arena *arena, size_t start, size_t end)
{
    size_t kept = 0, lowest = SIZE_MAX;
    for (size_t i = 0; i < arena->placed.count; i++) {
        struct placed_table placed = arena->placed.items[i];
        if (placed.position >= end || placed.position + placed.size <= start)
            arena->placed.items[kept++] = placed;
        else if (placed.position < lowest)
            lowest = placed.position;
    }
    if (kept == arena->placed.count)
        return;
    arena->placed.count = kept;
    for (uint32_t file = FIRST_FILE; file < MAX_FILES; file++) {
        uint32_t position = __atomic_load_n(&arena->shared->files[file].table, __ATOMIC_RELAXED);
        if (position >= lowest && position < end)
            arena_set_state(arena, file, TABLE_ABSENT);
    }
    __atomic_fetch_add(&arena->shared->evictions, 1, __ATOMIC_SEQ_CST);
}

bool arena_place(struct arena *arena, uint32_t file, struct bytes table)
{
    for (size_t i = 0; i < arena->placed.count; i++) {
        if (arena->placed.items[i].source == table.data) {
            arena_set_state(arena, file, arena->placed.items[i].position);
            return true;
        }
    }
    size_t size = table.size;
    if (size > arena->capacity - arena->start || !array_reserve(&arena->placed, 1))
        return false;
    if (size > arena->capacity - arena->next) {
        arena->next = arena->start;
        arena->has_wrapped = true;
    }
    uint32_t position = arena->next;
    evict(arena, position, position + size);
    memcpy(&arena->bytes[position], table.data, size);
    arena->placed.items[arena->placed.count++] = (struct placed_table){table.data, position, size};
    arena->next += size;
    /* Code that is in no file has its tables first, and for good. */
    if (file < FIRST_FILE)
        arena->start = arena->next;
    arena_set_state(arena, file, position);
    return true;
}

bool arena_has_spare_room(const struct arena *arena, size_t size)
{
    return !arena->has_wrapped && arena->next + size <= arena->capacity / 4 * 3;
}
