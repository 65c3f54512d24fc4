/* What the walker has sent through its ring: stacks, deferred walks, and requests. Takes no locks.
 */
#pragma once

#include "base/table.h"
#include "unwind/replay.h"

/* Of stack copies that wait for a table. */
#define MAX_WAITING_BYTES (256 << 20)

struct stored_stack {
    uint64_t hash;
    uint32_t map_id;
    uint16_t count;
    bool may_expire;
    struct frame frames[];
};

struct deferred_walk {
    struct stack_copy copy; /* empty once the walk is finished */
    struct frame *frames;
    size_t count;
    struct deferred_walk *next_waiting;
};

struct received {
    struct table stacks; /* by id */
    uint32_t last_id;
    uint32_t expired_id; /* none up to this one may expire */
    struct table walks;  /* by token number */
    struct deferred_walk *first_waiting, *last_waiting;
    size_t waiting_bytes;
    ARRAY(uint32_t) wanted_files;
};

/* A record that there is no room for is dropped. */
void received_add(struct received *received, const void *record, size_t size);
void received_free(struct received *received);

/* NULL if the map has no such stack. */
struct stored_stack *received_stack(const struct received *received, uint32_t map_id, uint32_t id);
void received_remove_stack(struct received *received, uint32_t id);

/* Removes the oldest stack that may expire if the walker is short of room, and gives its hash. */
bool received_expire(struct received *received, uint64_t *hash);

/* The map's lowest id above this one, or 0. */
uint32_t received_next_id(const struct received *received, uint32_t map_id, uint32_t id);

/* The oldest walk that is not finished, or NULL. Hand it to received_finish() when it is. */
struct deferred_walk *received_take_waiting(struct received *received);
void received_finish(struct received *received, struct deferred_walk *walk,
                     const struct frame *frames, size_t count);
