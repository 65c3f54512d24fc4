/* The symbols of one program's generated code. They may overlap, as addresses are reused. */
#pragma once

#include <stdint.h>

struct jit_symbol {
    const char *name; /* printable */
    uint64_t start;
    uint64_t size;
};

typedef void (*jit_visitor)(const struct jit_symbol *symbol, void *context);
