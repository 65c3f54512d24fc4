#include "object/symbols.h"

#include <errno.h>

#include "base/text.h"
#include "object/calls.h"
#include "object/dynamic.h"
#include "object/go.h"

int symbols_reserve(struct symbol_list *list, uint64_t symbols, uint64_t name_bytes)
{
    if (!list->names.count)
        buffer_append(&list->names, "", 1);
    if (symbols > MAX_SYMBOLS - list->symbols.count ||
        name_bytes >= MAX_NAME_BYTES - list->names.count)
        return -EFBIG;
    /* Spare room costs nothing until it is touched, and to move a large table later does. */
    if (list->symbols.capacity - list->symbols.count < symbols)
        symbols *= 3;
    if (list->names.capacity - list->names.count <= name_bytes)
        name_bytes += name_bytes / 4;
    bool has_room = array_reserve(&list->symbols, symbols) &&
                    array_reserve(&list->names, name_bytes + 1) && !list->names.failed;
    return has_room ? 0 : -ENOMEM;
}

int symbols_add(struct symbol_list *list, struct symbol symbol, const char *name,
                const char *suffix)
{
    size_t length = strlen(name), suffix_size = strlen(suffix) + 1;
    int error = symbols_reserve(list, 1, length + suffix_size);
    if (error || !length)
        return error;
    symbol.name = list->names.count;
    buffer_append(&list->names, name, length);
    buffer_append(&list->names, suffix, suffix_size);
    text_make_printable((char *)list->names.items + symbol.name, length);
    list->symbols.items[list->symbols.count++] = symbol;
    return 0;
}

void symbols_free(struct symbol_list *list)
{
    free(list->symbols.items);
    buffer_free(&list->names);
    *list = (struct symbol_list){0};
}

static int add_go_functions(struct symbol_list *list, struct elf_file *elf,
                            const struct go_table *go)
{
    int error = 0;
    for (size_t i = 0; !error && i < go_function_count(go); i++) {
        struct go_function function;
        if (!go_function_at(go, i, &function) || !function.size || function.size > UINT32_MAX)
            continue;
        struct symbol symbol = {.start = function.start, .size = function.size, .is_code = true};
        if (!(error = elf_file_charge(elf, strlen(function.name))))
            error = symbols_add(list, symbol, function.name, "");
    }
    return error;
}

static void mark_final_calls(struct symbol_list *list, struct elf_file *elf)
{
    struct code_window window = {0};
    struct symbol *symbols = list->symbols.items;
    for (size_t i = 0; i + 1 < list->symbols.count; i++) {
        uint64_t end = symbols[i].start + symbols[i].size;
        size_t next = symbols[i + 1].start >= end ? i + 1 : symbols_first_from(list, end);
        if (symbols[i].is_code && next < list->symbols.count && symbols[next].start == end)
            symbols[i].ends_with_call = calls_end_at(elf, &window, end);
    }
}

int symbols_collect(struct elf_file *elf, struct elf_file *debug, struct go_table *go,
                    struct symbol_list *list)
{
    CLEANUP(bounds_free) struct bounds bounds = {0};
    int error = bounds_collect(elf, &bounds);
    if (!error)
        error = symbols_add_symtab(list, elf);
    if (!error && debug)
        error = symbols_add_symtab(list, debug);
    if (!error && go && !list->has_symtab)
        error = add_go_functions(list, elf, go);
    if (!error && !list->has_symtab)
        error = symbols_add_minidebuginfo(list, elf);
    if (!error)
        error = symbols_add_dynamic(list, elf);
    if (!error)
        error = symbols_settle(list, &bounds);
    if (!error)
        mark_final_calls(list, elf);
    return error;
}
