#include "unwind/received.h"

#include <stdlib.h>

static void *copy_of(const void *data, size_t size)
{
    void *copy = malloc(size ? size : 1);
    return copy ? memcpy(copy, data, size) : NULL;
}

static void add_stack(struct received *received, const struct stack_record *record)
{
    size_t frames_size = record->count * sizeof(struct frame);
    struct stored_stack *stack = malloc(sizeof(*stack) + frames_size);
    if (!stack)
        return;
    *stack = (struct stored_stack){record->hash, record->map_id, record->count, record->may_expire};
    memcpy(stack->frames, record->frames, frames_size);
    received_remove_stack(received, record->header.number);
    if (!table_put(&received->stacks, record->header.number, stack))
        free(stack);
    else if (record->header.number > received->last_id)
        received->last_id = record->header.number;
}

static struct deferred_walk *walk_of(struct received *received, uint32_t number)
{
    struct deferred_walk *walk = table_get(&received->walks, number);
    if (!walk && (walk = calloc(1, sizeof(*walk))) && !table_put(&received->walks, number, walk)) {
        free(walk);
        return NULL;
    }
    return walk;
}

static void add_page(struct received *received, const struct page_record *page)
{
    struct deferred_walk *walk = walk_of(received, page->header.number);
    if (walk && received->waiting_bytes < MAX_WAITING_BYTES && array_push(&walk->copy.pages, *page))
        received->waiting_bytes += sizeof(*page);
}

static void add_deferred(struct received *received, const struct deferred_record *record,
                         size_t size)
{
    struct deferred_walk *walk = walk_of(received, record->header.number);
    if (!walk || !(walk->copy.record = copy_of(record, size)))
        return;
    if (received->first_waiting)
        received->last_waiting->next_waiting = walk;
    else
        received->first_waiting = walk;
    received->last_waiting = walk;
}

void received_add(struct received *received, const void *record, size_t size)
{
    const struct record_header *header = record;
    if (header->type == RECORD_STACK)
        add_stack(received, record);
    else if (header->type == RECORD_PAGE)
        add_page(received, record);
    else if (header->type == RECORD_DEFERRED)
        add_deferred(received, record, size);
    else if (header->type == RECORD_WANT)
        (void)array_push(&received->wanted_files, header->number);
}

static void free_copy(struct received *received, struct stack_copy *copy)
{
    received->waiting_bytes -= copy->pages.count * sizeof(struct page_record);
    free(copy->pages.items);
    free(copy->record);
    *copy = (struct stack_copy){0};
}

void received_free(struct received *received)
{
    table_for_each (slot, &received->stacks)
        free(slot->value);
    table_for_each (slot, &received->walks) {
        struct deferred_walk *walk = slot->value;
        free_copy(received, &walk->copy);
        free(walk->frames);
        free(walk);
    }
    table_free(&received->stacks);
    table_free(&received->walks);
    free(received->wanted_files.items);
}

struct stored_stack *received_stack(const struct received *received, uint32_t map_id, uint32_t id)
{
    struct stored_stack *stack = table_get(&received->stacks, id);
    return stack && stack->map_id == map_id ? stack : NULL;
}

void received_remove_stack(struct received *received, uint32_t id)
{
    free(table_get(&received->stacks, id));
    table_remove(&received->stacks, id);
}

bool received_expire(struct received *received, uint64_t *hash)
{
    if (received->expired_id == 0)
        received->expired_id = FIRST_STACK_ID - 1;
    while (received->stacks.count > MAX_STACKS / 4 * 3 &&
           received->expired_id < received->last_id) {
        const struct stored_stack *stack = table_get(&received->stacks, ++received->expired_id);
        if (stack && stack->may_expire) {
            *hash = stack->hash;
            received_remove_stack(received, received->expired_id);
            return true;
        }
    }
    return false;
}

uint32_t received_next_id(const struct received *received, uint32_t map_id, uint32_t id)
{
    for (id = id < FIRST_STACK_ID ? FIRST_STACK_ID : id + 1; id && id <= received->last_id; id++) {
        if (received_stack(received, map_id, id))
            return id;
    }
    return 0;
}

struct deferred_walk *received_take_waiting(struct received *received)
{
    struct deferred_walk *walk = received->first_waiting;
    if (walk)
        received->first_waiting = walk->next_waiting;
    return walk;
}

void received_finish(struct received *received, struct deferred_walk *walk,
                     const struct frame *frames, size_t count)
{
    free_copy(received, &walk->copy);
    walk->frames = copy_of(frames, count * sizeof(*frames));
    walk->count = walk->frames ? count : 0;
}
