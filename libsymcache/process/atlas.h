/* Which processes had code at an address, for stacks that were printed without a pid. */
#pragma once

#include "base/table.h"
#include "process/event.h"
#include "process/procfs.h"

struct atlas {
    struct table districts;
    size_t count;
    bool is_incomplete;
};

void atlas_add(struct atlas *atlas, int pid, const struct mapping *mapping);

/* Of the processes that mapped a file in the very same way, visits only the first. */
void atlas_find(const struct atlas *atlas, uint64_t address, id_visitor visit, void *context);

void atlas_free(struct atlas *atlas);
