#include "process/history.h"

#include <stdlib.h>

enum {
    MALLOC_OVERHEAD = 16,
    CLAIM_MEMORY = sizeof(struct claim) + MALLOC_OVERHEAD,
    FORGETTING_STEPS = 16,
};

static bool is_id(int id)
{
    return id > 0 && id < ID_LIMIT;
}

void history_init(struct history *history, size_t memory_limit, struct history_hooks hooks)
{
    *history = (struct history){.memory_limit = memory_limit, .hooks = hooks};
}

static void release_space(struct history *history, struct space *space)
{
    while (space && --space->references == 0) {
        struct space *parent = space->parent;
        if (history->hooks.forgotten)
            history->hooks.forgotten(space, history->hooks.context);
        history->memory -= space_memory(space) + MALLOC_OVERHEAD;
        free(space->mappings);
        free(space->order);
        free(space);
        space = parent;
    }
}

void history_free(struct history *history)
{
    while (history->oldest) {
        struct claim *claim = history->oldest;
        history->oldest = claim->next_to_forget;
        release_space(history, claim->space);
        free(claim);
    }
    table_free(&history->claims);
    free(history->lacking_ids);
}

struct space *history_current(const struct history *history, int id)
{
    const struct claim *claim = history_claims(history, id);
    if (!claim || claim->space->has_ended)
        return NULL;
    /* A process keeps its id after its first thread has ended. */
    return !claim->has_ended || claim->space->pid == id ? claim->space : NULL;
}

bool history_may_lack(const struct history *history, int id)
{
    if (history->had_gap && (history->ids_were_reused || !history_claims(history, id)))
        return true;
    if (!history->lacking_ids)
        return history->forgotten_count > 0;
    return is_id(id) && history->lacking_ids[id / 8] & 1 << id % 8;
}

void history_note_unseen(struct history *history, int id)
{
    if (!history->lacking_ids && !history->forgotten_count)
        history->lacking_ids = calloc(ID_LIMIT / 8, 1);
    if (history->lacking_ids && is_id(id))
        history->lacking_ids[id / 8] |= 1 << id % 8;
}

static void note_forgotten(struct history *history, int id)
{
    history_note_unseen(history, id);
    history->forgotten_count++;
}

static void queue_claim(struct history *history, struct claim *claim)
{
    claim->next_to_forget = NULL;
    *(history->oldest ? &history->newest->next_to_forget : &history->oldest) = claim;
    history->newest = claim;
}

static void forget_claim(struct history *history, struct claim *claim)
{
    struct claim *later = history_claims(history, claim->id);
    if (later != claim) {
        while (later->earlier != claim)
            later = later->earlier;
        later->earlier = claim->earlier;
    } else if (claim->earlier) {
        table_put(&history->claims, (uint32_t)claim->id, claim->earlier);
    } else {
        table_remove(&history->claims, (uint32_t)claim->id);
    }
    note_forgotten(history, claim->id);
    release_space(history, claim->space);
    history->memory -= CLAIM_MEMORY;
    free(claim);
}

static void keep_within_limit(struct history *history)
{
    for (int step = 0; step < FORGETTING_STEPS; step++) {
        struct claim *claim = history->oldest;
        if (!claim || history->memory <= history->memory_limit)
            return;
        history->oldest = claim->next_to_forget;
        if (claim->space->has_ended || (claim->has_ended && claim->id != claim->space->pid))
            forget_claim(history, claim);
        else
            queue_claim(history, claim);
    }
}

static void end_space(struct history *history, struct space *space)
{
    if (!space || space->has_ended)
        return;
    space->has_ended = true;
    space->is_doubtful |= history->is_in_gap;
    if (history->hooks.ended)
        history->hooks.ended(space, history->hooks.context);
}

static void end_claim(struct history *history, struct claim *claim)
{
    if (!claim || claim->has_ended)
        return;
    claim->has_ended = true;
    if (--claim->space->threads == 0)
        end_space(history, claim->space);
}

static bool add_claim(struct history *history, int id, struct space *space)
{
    struct claim *earlier = history_claims(history, id);
    if (earlier && earlier->space == space) {
        space->threads += earlier->has_ended;
        earlier->has_ended = false;
        return true;
    }
    /* The id is free again, so whatever had it has ended, even if we did not see that. */
    if (earlier && earlier->space->pid == id)
        end_space(history, earlier->space);
    end_claim(history, earlier);

    struct claim *claim = malloc(sizeof(*claim));
    if (!claim || !table_put(&history->claims, (uint32_t)id, claim)) {
        free(claim);
        note_forgotten(history, id);
        return false;
    }
    *claim = (struct claim){.space = space, .earlier = earlier, .id = id};
    queue_claim(history, claim);
    space->references++;
    space->threads++;
    history->memory += CLAIM_MEMORY;
    return true;
}

static struct space *begin_space(struct history *history, int pid)
{
    struct space *space = calloc(1, sizeof(*space));
    if (!space) {
        note_forgotten(history, pid);
        return NULL;
    }
    space->pid = pid;
    if (!add_claim(history, pid, space)) {
        free(space);
        return NULL;
    }
    history->memory += space_memory(space) + MALLOC_OVERHEAD;
    return space;
}

static struct space *current_process(const struct history *history, int pid)
{
    struct space *space = history_current(history, pid);
    return space && space->pid == pid ? space : NULL;
}

static struct space *current_or_new(struct history *history, int pid)
{
    struct space *space = current_process(history, pid);
    return space ? space : begin_space(history, pid);
}

static void apply_fork(struct history *history, int pid, int parent_pid)
{
    const struct claim *earlier = history_claims(history, pid);
    history->ids_were_reused |= earlier && earlier->space->has_ended;
    struct space *parent = current_process(history, parent_pid);
    struct space *child = begin_space(history, pid);
    if (!child)
        return;
    child->is_forked = true;
    if (!parent)
        return;
    /* Skipping a parent that added nothing keeps a chain of forks short. */
    child->parent = space_adds_code(parent) ? parent : parent->parent;
    child->inherited = space_adds_code(parent) ? parent->count : parent->inherited;
    if (child->parent)
        child->parent->references++;
}

static void apply_map(struct history *history, int pid, const struct mapping *mapping)
{
    struct space *space = current_or_new(history, pid);
    if (!space || mapping_end(mapping) <= mapping->start)
        return;
    size_t before = space_memory(space);
    /* What has ended is forgotten first, so only a flood from live processes gets this far. */
    if (history->memory / 2 > history->memory_limit || !space_add(space, mapping))
        space->is_doubtful = true;
    history->memory += space_memory(space) - before;
}

static void apply_to_process(struct history *history, const struct event *event)
{
    struct space *space = current_process(history, event->pid);
    struct claim *claim;
    switch (event->kind) {
    case EVENT_FOUND:
        current_or_new(history, event->pid);
        break;
    case EVENT_FORK:
        apply_fork(history, event->pid, event->other);
        break;
    case EVENT_THREAD:
        if (is_id(event->other) && (space = current_or_new(history, event->pid)))
            add_claim(history, event->other, space);
        break;
    case EVENT_EXEC:
        if (space)
            space->is_before_exec = space->is_forked;
        begin_space(history, event->pid);
        break;
    case EVENT_MAP:
        apply_map(history, event->pid, &event->mapping);
        break;
    case EVENT_EXIT:
        if (!event->other)
            end_space(history, space);
        else if (space && (claim = history_claims(history, event->other)) && claim->space == space)
            end_claim(history, claim);
        break;
    default:
        break;
    }
}

void history_apply(struct history *history, const struct event *event)
{
    if (event->kind == EVENT_GAP)
        history->is_in_gap = history->had_gap = true;
    else if (event->kind == EVENT_GAP_END)
        history->is_in_gap = false;
    else if (is_id(event->pid))
        apply_to_process(history, event);
    keep_within_limit(history);
}
