#include "unwind/replay.h"

#include "unwind/encode.h"

struct walk {
    const struct stack_copy *copy;
    uint64_t first_ip;
};

static bool read_stack(struct walk *walk, __u64 address, __u64 *word)
{
    for (size_t i = 0; i < walk->copy->pages.count; i++) {
        const struct page_record *page = &walk->copy->pages.items[i];
        if (address - page->address <= STACK_PAGE - sizeof(*word)) {
            memcpy(word, page->bytes + (address - page->address), sizeof(*word));
            return true;
        }
    }
    return false;
}

static __u64 read_code(struct walk *walk, __u64 address)
{
    return address == walk->first_ip ? walk->copy->record->code : 0;
}

#include "unwind/step_x86_64.h"

static const struct code_mapping *find_code(const struct deferred_record *record, uint64_t address)
{
    for (size_t i = 0; i < record->mapping_count; i++) {
        if (address >= record->mappings[i].start && address < record->mappings[i].end)
            return &record->mappings[i];
    }
    return NULL;
}

enum walk_end replay_walk(struct stack_copy *copy, find_table_fn *find_table, void *context,
                          struct frame *frames, size_t *count)
{
    struct cursor *cursor = &copy->record->cursor;
    struct walk walk = {copy, cursor->ip};
    enum walk_end end = WALK_GOES_ON;
    *count = 0;
    while (end == WALK_GOES_ON) {
        const struct code_mapping *mapping = find_code(copy->record, address_to_find(cursor));
        if (!mapping) {
            end = WALK_BAD_FRAME;
            break;
        }
        struct bytes table;
        uint32_t state = find_table(mapping->file, &table, context);
        union rule rule = rule_of_kind(state == TABLE_NOT_ELF ? RULE_FRAME_POINTER : RULE_UNKNOWN);
        if (state == FIRST_TABLE)
            rule = table_find_rule(table, offset_to_find(cursor, mapping));
        if (cursor->skip > 0)
            cursor->skip--;
        else
            frames[(*count)++] = (struct frame){cursor->ip, place_of(cursor, mapping, rule)};
        if (*count == copy->record->depth)
            return WALK_AT_DEPTH;
        __u64 scratch;
        end = state == TABLE_UNAVAILABLE ? WALK_NO_FILE : step(&walk, cursor, rule, &scratch);
    }
    if (end != WALK_AT_ROOT)
        frames[(*count)++] = (struct frame){TRUNCATED_FRAME, TRUNCATED_FRAME};
    return end;
}
