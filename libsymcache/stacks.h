/*
 * The stacks that the tracer has read. Tracers ask for one address at a time, but the stack
 * around it tells whether it is a return address, and which of a pid's programs it is from.
 */
#pragma once

#include "base/table.h"

struct stack {
    const uint64_t *frames; /* innermost first */
    size_t count;
};

typedef void (*stack_visitor)(struct stack stack, void *context);

/* Remembers a user stack that this thread is about to print. */
void recent_stacks_note(const uint64_t *frames, size_t count);

/* Visits the latest of this thread's stacks that holds the address, if there is one. */
bool recent_stacks_find(uint64_t address, stack_visitor visit, void *context);

/*
 * bpftrace 0.27 keeps stacks in a map's keys, and reads all keys before it prints any.
 * All-zero is an empty set.
 */
struct keyed_stacks {
    struct table by_pid;
    struct table verdicts; /* what a search found, for whoever searched; values are free()d */
    size_t words;
    bool is_incomplete;
};

void keyed_stacks_note(struct keyed_stacks *stacks, const void *key, size_t size);

/* Visits each stack of the pid that holds the address. */
bool keyed_stacks_find(const struct keyed_stacks *stacks, int pid, uint64_t address,
                       stack_visitor visit, void *context);

void keyed_stacks_clear(struct keyed_stacks *stacks);
