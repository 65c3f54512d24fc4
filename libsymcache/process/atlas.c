#include "process/atlas.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    DISTRICT_SHIFT = 24,
    MOST_DISTRICTS = 32, /* a wider mapping is listed once, in WIDE_DISTRICT */
    ENTRY_LIMIT = 4 << 20,
};
#define WIDE_DISTRICT UINT64_MAX

struct atlas_entry {
    struct mapping mapping;
    int pid;
};

struct district {
    ARRAY(struct atlas_entry) entries;
};

static bool add_to_district(struct atlas *atlas, uint64_t key, struct atlas_entry entry)
{
    struct district *district = table_get(&atlas->districts, key);
    if (!district) {
        district = calloc(1, sizeof(*district));
        if (!district || !table_put(&atlas->districts, key, district)) {
            free(district);
            return false;
        }
    }
    for (size_t i = 0; i < district->entries.count; i++) {
        const struct atlas_entry *known = &district->entries.items[i];
        if (!memcmp(&known->mapping, &entry.mapping, sizeof(entry.mapping)) &&
            (entry.mapping.file != ANONYMOUS_FILE || known->pid == entry.pid))
            return true;
    }
    return atlas->count++ < ENTRY_LIMIT && array_push(&district->entries, entry);
}

void atlas_add(struct atlas *atlas, int pid, const struct mapping *mapping)
{
    struct atlas_entry entry = {*mapping, pid};
    uint64_t first = mapping->start >> DISTRICT_SHIFT;
    uint64_t last = (mapping_end(mapping) - 1) >> DISTRICT_SHIFT;
    if (last - first >= MOST_DISTRICTS)
        atlas->is_incomplete |= !add_to_district(atlas, WIDE_DISTRICT, entry);
    else
        for (uint64_t key = first; key <= last; key++)
            atlas->is_incomplete |= !add_to_district(atlas, key, entry);
}

void atlas_find(const struct atlas *atlas, uint64_t address, id_visitor visit, void *context)
{
    const uint64_t keys[] = {address >> DISTRICT_SHIFT, WIDE_DISTRICT};
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        const struct district *district = table_get(&atlas->districts, keys[k]);
        for (size_t i = 0; district && i < district->entries.count; i++) {
            const struct atlas_entry *entry = &district->entries.items[i];
            if (entry->mapping.start <= address && address < mapping_end(&entry->mapping))
                visit(entry->pid, context);
        }
    }
}

void atlas_free(struct atlas *atlas)
{
    table_for_each (slot, &atlas->districts) {
        free(((struct district *)slot->value)->entries.items);
        free(slot->value);
    }
    table_free(&atlas->districts);
}
