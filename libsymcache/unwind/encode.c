#include "unwind/encode.h"

#include <errno.h>
#include <stdlib.h>

#include "base/cleanup.h"
#include "base/table.h"

/* A bucket costs as much as a row, and doubling its rows costs one more round of search. */
#define ROWS_PER_BUCKET 12
#define MIN_SHIFT 6

struct tables {
    struct bytes bytes;
};

static inline __u64 table_word(const struct tables *tables, __u64 position)
{
    uint32_t word = 0;
    if (position < tables->bytes.size / sizeof(word))
        memcpy(&word, tables->bytes.data + position * sizeof(word), sizeof(word));
    return word;
}

#include "unwind/search.h"

bool table_is_current(struct bytes table)
{
    return table.size % sizeof(uint32_t) == 0 &&
           table_word(&(struct tables){table}, TABLE_VERSION_WORD) == TABLE_VERSION;
}

union rule table_find_rule(struct bytes table, uint64_t offset)
{
    return find_rule(&(struct tables){table}, 0, offset);
}

struct rule_numbers {
    struct table by_bits; /* holds the number plus one */
    struct buffer rules;
};

/* Rules past the limit become rule 0, which is the unknown one. */
static uint32_t number_of_rule(struct rule_numbers *numbers, union rule rule)
{
    uintptr_t number = (uintptr_t)table_get(&numbers->by_bits, rule.bits);
    if (number)
        return number - 1;
    number = numbers->by_bits.count;
    if (number == TABLE_MAX_RULES)
        return 0;
    if (!table_put(&numbers->by_bits, rule.bits, (void *)(number + 1)))
        numbers->rules.failed = true;
    buffer_append(&numbers->rules, &rule.bits, sizeof(rule.bits));
    return number;
}

int table_encode(const struct row *rows, size_t count, struct buffer *out)
{
    uint64_t first = count ? rows[0].address : 0, last = count ? rows[count - 1].address : 0;
    if (last > UINT32_MAX)
        return -EFBIG;
    unsigned shift = MIN_SHIFT;
    while (shift < TABLE_MAX_SHIFT && (last - first) >> shift > count / ROWS_PER_BUCKET)
        shift++;
    size_t bucket_count = ((last - first) >> shift) + 1;
    size_t first_row = TABLE_BUCKETS + bucket_count + 1, word_count = first_row + count;
    AUTO_FREE uint32_t *words = calloc(word_count, sizeof(*words));
    if (!words)
        return -ENOMEM;
    words[TABLE_VERSION_WORD] = TABLE_VERSION;
    words[TABLE_FIRST_OFFSET] = first;
    words[TABLE_SHIFT] = shift;
    words[TABLE_BUCKET_COUNT] = count ? bucket_count : 0;
    words[TABLE_RULES] = word_count;

    struct rule_numbers numbers = {0};
    number_of_rule(&numbers, rule_of_kind(RULE_UNKNOWN));
    size_t bucket = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t distance = rows[i].address - first;
        while (bucket <= distance >> shift)
            words[TABLE_BUCKETS + bucket++] = first_row + i;
        words[first_row + i] =
            (distance & ((1U << shift) - 1)) << 16 | number_of_rule(&numbers, rows[i].rule);
    }
    words[TABLE_BUCKETS + bucket_count] = word_count;

    buffer_append(out, words, word_count * sizeof(*words));
    buffer_append(out, numbers.rules.items, numbers.rules.count);
    bool failed = out->failed || numbers.rules.failed;
    table_free(&numbers.by_bits);
    buffer_free(&numbers.rules);
    return failed ? -ENOMEM : 0;
}
