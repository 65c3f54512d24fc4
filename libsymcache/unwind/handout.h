/*
 * A tool that looks a stack up gets plain addresses, which it may print. This remembers the
 * place of each until the tool has asked for its name. An address that is out for two places at
 * once has none, so the order in which a tool asks cannot give a wrong name. Takes no locks.
 */
#pragma once

#include "base/table.h"
#include "unwind/abi.h"

/* A tool that never asks for names would add to them for ever. */
#define MAX_HANDED_OUT (1 << 20)

struct handout {
    struct table by_address;
    bool is_full;
};

void handout_add(struct handout *handout, struct frame frame);

/* The address's place, or 0. Each handout_add() answers once. */
uint64_t handout_take(struct handout *handout, uint64_t address);

void handout_free(struct handout *handout);
