/* What the unit tests share: cmocka with the headers it needs, seeded numbers, scratch files. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* The next number below bound, of a sequence that depends on the seed alone. */
uint64_t random_below(uint64_t *seed, uint64_t bound);

/* A path in a directory that is removed at exit. The string lives until then too. */
const char *scratch_path(const char *name);

/* Writes a scratch file, and returns its path. */
const char *scratch_file(const char *name, const void *data, size_t size);
