#include "unwind/table.h"

int unwind_table_compile(struct elf_file *elf, struct elf_file *debug, struct buffer *out)
{
    (void)elf, (void)debug, (void)out;
    return 0;
}
