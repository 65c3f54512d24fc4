/* Runs of NUL-terminated strings, megabytes long and nearly always plain ASCII. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool string_table_is_printable(const char *table, size_t size);
void string_table_make_printable(char *table, size_t size);
