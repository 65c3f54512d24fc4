/* Reduces ELF files to the draft of an index. */
#pragma once

#include "store/index.h"

/* debug and dwz may be NULL. */
struct index_inputs {
    struct elf_file *elf, *debug, *dwz;
    const char *path;
};

void index_inputs_close(struct index_inputs *inputs);

/* The one of the files that has the DWARF, or NULL. */
struct elf_file *index_inputs_dwarf(const struct index_inputs *inputs);

int index_build(const struct index_inputs *inputs, unsigned parts, struct index_draft *draft);

/* For when the ELF file is gone, so inputs->elf is NULL: adds a debug file to its intact index. */
int index_build_improved(const struct index *old, const struct index_inputs *inputs,
                         struct index_draft *draft);

/* Only what tells where the code lay, and which debug file fits it. */
void index_build_light(const struct index *full, struct index_draft *draft);
