#include <errno.h>

#include "object/symbols.h"

enum {
    RADIX_BITS = 11,
    RADIX = 1 << RADIX_BITS,
    COMPARED_NAME_LENGTH = 256, /* so that aliases with huge names cannot cost quadratic time */
};

static uint64_t end_of(const struct symbol *symbol)
{
    uint64_t end = symbol->start + symbol->size;
    return end < symbol->start ? UINT64_MAX : end;
}

/* A radix sort: qsort() alone would take longer than all else that a cold load does. */
static int sort_by_start(struct symbol_list *list)
{
    size_t count = list->symbols.count;
    uint64_t varying = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        varying |= list->symbols.items[i].start ^ list->symbols.items[0].start;
        is_sorted &= list->symbols.items[i - 1].start <= list->symbols.items[i].start;
    }
    if (is_sorted)
        return 0;
    AUTO_FREE struct symbol *to = malloc(count * sizeof(*to));
    AUTO_FREE uint32_t *places = malloc((RADIX + 1) * sizeof(*places));
    if (!to || !places)
        return -ENOMEM;
    for (unsigned shift = 0; shift < 64 && varying >> shift; shift += RADIX_BITS) {
        struct symbol *from = list->symbols.items;
        memset(places, 0, (RADIX + 1) * sizeof(*places));
        for (size_t i = 0; i < count; i++)
            places[(from[i].start >> shift) % RADIX + 1]++;
        for (size_t digit = 1; digit < RADIX; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[places[(from[i].start >> shift) % RADIX]++] = from[i];
        list->symbols.items = to;
        list->symbols.capacity = count;
        to = from;
    }
    return 0;
}

static int leading_underscores(const char *name)
{
    return name[0] != '_' ? 0 : name[1] != '_' ? 1 : name[2] != '_' ? 2 : 3;
}

/* Larger symbols first, then the name that a person would call: malloc, not __libc_malloc. */
static int compare_aliases(const void *left, const void *right, void *names)
{
    const struct symbol *a = left, *b = right;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    if (!a->name != !b->name)
        return a->name ? -1 : 1;
    if (a->demerits != b->demerits)
        return a->demerits - b->demerits;
    const char *a_name = (char *)names + a->name, *b_name = (char *)names + b->name;
    int order = leading_underscores(a_name) - leading_underscores(b_name);
    if (!order)
        order =
            (int)strnlen(a_name, COMPARED_NAME_LENGTH) - (int)strnlen(b_name, COMPARED_NAME_LENGTH);
    return order ? order : strncmp(a_name, b_name, COMPARED_NAME_LENGTH);
}

static void drop_aliases(struct symbol_list *list)
{
    struct symbol *symbols = list->symbols.items;
    size_t kept = 0;
    for (size_t first = 0, end; first < list->symbols.count; first = end) {
        for (end = first + 1; end < list->symbols.count;) {
            if (symbols[end].start != symbols[first].start)
                break;
            end++;
        }
        if (end - first > 1)
            qsort_r(symbols + first, end - first, sizeof(*symbols), compare_aliases,
                    list->names.items);
        symbols[kept++] = symbols[first];
        for (size_t i = first + 1; i < end; i++) {
            if (symbols[i].size && symbols[i].size != symbols[kept - 1].size)
                symbols[kept++] = symbols[i];
        }
    }
    list->symbols.count = kept;
}

size_t symbols_first_from(const struct symbol_list *list, uint64_t address)
{
    size_t low = 0, high = list->symbols.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->symbols.items[middle].start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* To the end of the FDE around it. Without one, through its room up to the next FDE. */
static uint64_t reach_of_unsized(const struct symbol *symbol, const struct symbol_list *bounds)
{
    size_t next = symbols_first_from(bounds, symbol->start + 1);
    if (next && end_of(&bounds->symbols.items[next - 1]) > symbol->start)
        return end_of(&bounds->symbols.items[next - 1]) - symbol->start;
    uint64_t reach = symbol->room;
    if (next < bounds->symbols.count && bounds->symbols.items[next].start - symbol->start < reach)
        reach = bounds->symbols.items[next].start - symbol->start;
    return reach;
}

static void clip_to_next(struct symbol *symbol, uint64_t size, const struct symbol_list *list,
                         size_t next)
{
    if (next < list->symbols.count && list->symbols.items[next].start - symbol->start < size)
        size = list->symbols.items[next].start - symbol->start;
    symbol->size = size < UINT32_MAX ? size : UINT32_MAX;
}

static void size_unsized(struct symbol_list *list, const struct symbol_list *bounds)
{
    size_t kept = 0;
    uint64_t covered = 0;
    for (size_t i = 0; i < list->symbols.count; i++) {
        struct symbol symbol = list->symbols.items[i];
        /* One inside a function is only a label there. */
        if (!symbol.size && symbol.start >= covered)
            clip_to_next(&symbol, reach_of_unsized(&symbol, bounds), list, i + 1);
        if (!symbol.size)
            continue;
        if (end_of(&symbol) > covered)
            covered = end_of(&symbol);
        list->symbols.items[kept++] = symbol;
    }
    list->symbols.count = kept;
}

static void drop_covered_bounds(const struct symbol_list *list, struct symbol_list *bounds)
{
    size_t kept = 0, next = 0;
    uint64_t covered = 0;
    for (size_t i = 0; i < bounds->symbols.count; i++) {
        struct symbol bound = bounds->symbols.items[i];
        for (; next < list->symbols.count && list->symbols.items[next].start <= bound.start;
             next++) {
            if (end_of(&list->symbols.items[next]) > covered)
                covered = end_of(&list->symbols.items[next]);
        }
        if (bound.start < covered || !bound.size)
            continue;
        clip_to_next(&bound, bound.size, list, next);
        covered = end_of(&bound);
        bounds->symbols.items[kept++] = bound;
    }
    bounds->symbols.count = kept;
}

static int merge(struct symbol_list *list, const struct symbol_list *bounds)
{
    int error = symbols_reserve(list, bounds->symbols.count, 0);
    if (error)
        return error;
    struct symbol *symbols = list->symbols.items;
    size_t named = list->symbols.count, nameless = bounds->symbols.count;
    list->symbols.count += nameless;
    for (size_t at = list->symbols.count; nameless;) {
        if (named && symbols[named - 1].start > bounds->symbols.items[nameless - 1].start)
            symbols[--at] = symbols[--named];
        else
            symbols[--at] = bounds->symbols.items[--nameless];
    }
    return 0;
}

/* Keeps only the names in use, unless they share their tails so well that it would not pay. */
static void compact_names(struct symbol_list *list)
{
    const char *old = (const char *)list->names.items;
    size_t size = 1;
    for (size_t i = 0; i < list->symbols.count && size < list->names.count; i++)
        size += list->symbols.items[i].name ? strlen(old + list->symbols.items[i].name) + 1 : 0;
    struct buffer names = {0};
    if (size >= list->names.count || !array_reserve(&names, size))
        return;
    buffer_append(&names, "", 1);
    for (size_t i = 0; i < list->symbols.count; i++) {
        struct symbol *symbol = &list->symbols.items[i];
        if (!symbol->name)
            continue;
        const char *name = old + symbol->name;
        symbol->name = names.count;
        buffer_append(&names, name, strlen(name) + 1);
    }
    buffer_free(&list->names);
    list->names = names;
}

int symbols_settle(struct symbol_list *list, struct symbol_list *bounds)
{
    int error = sort_by_start(list);
    if (error || (error = sort_by_start(bounds)))
        return error;
    drop_aliases(list);
    size_unsized(list, bounds);
    drop_covered_bounds(list, bounds);
    if (list->name_sources > 1)
        compact_names(list);
    return merge(list, bounds);
}
