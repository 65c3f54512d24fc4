#include "unwind/handout.h"

#include <stdlib.h>

struct handed_out {
    uint64_t place;
    uint64_t count;
};

void handout_add(struct handout *handout, struct frame frame)
{
    struct handed_out *entry = table_get(&handout->by_address, frame.address);
    if (entry) {
        entry->count++;
        if (entry->place != frame.place)
            entry->place = 0;
        return;
    }
    /* Forgetting the old ones instead could lend a new place to an old stack. */
    if (handout->is_full || handout->by_address.count == MAX_HANDED_OUT) {
        handout->is_full = true;
        return;
    }
    entry = malloc(sizeof(*entry));
    if (entry && table_put(&handout->by_address, frame.address, entry)) {
        *entry = (struct handed_out){frame.place, 1};
    } else {
        free(entry);
        handout->is_full = true;
    }
}

uint64_t handout_take(struct handout *handout, uint64_t address)
{
    struct handed_out *entry = table_get(&handout->by_address, address);
    if (!entry)
        return 0;
    uint64_t place = entry->place;
    if (--entry->count == 0) {
        table_remove(&handout->by_address, address);
        free(entry);
    }
    if (handout->by_address.count == 0)
        handout->is_full = false;
    return place;
}

void handout_free(struct handout *handout)
{
    table_for_each (slot, &handout->by_address)
        free(slot->value);
    table_free(&handout->by_address);
}
