/*
 * Finds a rule in a table. The kernel's walker and user space both compile this: before
 * including it, define `struct tables` and table_word(), which must be safe at any position.
 */
#pragma once

#include "unwind/format.h"

static inline __attribute__((always_inline)) union rule find_rule(const struct tables *tables,
                                                                  __u64 table, __u64 offset)
{
    __u64 distance = offset - table_word(tables, table + TABLE_FIRST_OFFSET);
    __u64 shift = table_word(tables, table + TABLE_SHIFT) & 31;
    __u64 bucket = distance >> shift;
    if (bucket >= table_word(tables, table + TABLE_BUCKET_COUNT))
        return (union rule){.bits = 0};

    /* The row before the bucket's first holds until that one starts. */
    __u64 first = table_word(tables, table + TABLE_BUCKETS + bucket);
    __u64 count = table_word(tables, table + TABLE_BUCKETS + bucket + 1) - first + 1;
    __u64 row = table + first - 1;
    __u64 beyond = (distance - (bucket << shift) + 1) << 16;
    for (int round = 0; round <= TABLE_MAX_SHIFT && count > 1; round++) {
        /* Without a branch, for the processor's sake and the verifier's. */
        __u64 half = count / 2;
        __s64 is_before = (__s64)(table_word(tables, row + half) - beyond) >> 63;
        __asm__("" : "+r"(is_before));
        row += half & is_before;
        count -= half;
    }
    __u64 rule =
        table + table_word(tables, table + TABLE_RULES) + 2 * (table_word(tables, row) & 0xffff);
    return (union rule){.bits = table_word(tables, rule) | table_word(tables, rule + 1) << 32};
}
