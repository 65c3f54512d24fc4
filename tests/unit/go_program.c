#include "go_program.h"

/* Offsets in the file. */
enum {
    CODE = GO_CODE - GO_BASE,
    CODE_END = CODE + 0x50,
    HEADER = 0x280,
    NAMES = 0x2e0,
    UNITS = 0x320,
    FILES = 0x340,
    STEPS = 0x360,
    FUNCTIONS = 0x3a0,
    FIRST_RECORD = 0x3e0,
    SECOND_RECORD = 0x460,
    TREE = 0x4c0,
    MODULE = 0x500,
    DYNAMIC = 0x680,
    RELOCATIONS = 0x6c0,
};

struct pen {
    struct go_program program;
    uint8_t *file;
    size_t at, relocation_count;
};

static void put(struct pen *pen, uint64_t value, size_t width)
{
    memcpy(pen->file + pen->at, &value, width);
    pen->at += width;
}

static void put_word(struct pen *pen, uint64_t value)
{
    put(pen, value, pen->program.word_size);
}

static void put_address(struct pen *pen, size_t offset)
{
    Elf64_Rela relocation = {GO_BASE + pen->at, R_X86_64_RELATIVE, GO_BASE + (int64_t)offset};
    if (pen->program.has_addresses_in_relocations)
        memcpy(pen->file + RELOCATIONS + sizeof(relocation) * pen->relocation_count++, &relocation,
               sizeof(relocation));
    put_word(pen, pen->program.has_addresses_in_relocations ? 0 : GO_BASE + offset);
}

static void put_code_address(struct pen *pen, size_t offset)
{
    if (pen->program.layout == GO_1_16)
        put_address(pen, offset);
    else
        put(pen, offset - CODE, 4);
}

static void put_record(struct pen *pen, size_t start, uint32_t name, const uint32_t steps[4])
{
    bool has_calls = steps[3] != 0;
    put_code_address(pen, start);
    put(pen, name, 4);
    pen->at += 8;
    for (size_t i = 0; i < 3; i++)
        put(pen, steps[i], 4);
    put(pen, has_calls ? 3 : 0, 4);
    put(pen, 1, 4); /* the unit */
    pen->at += pen->program.layout == GO_1_20 ? 5 : 1;
    put(pen, has_calls ? 0 : GO_TOP_FRAME, 2);
    put(pen, has_calls ? 4 : 0, 1);
    pen->at += 8;
    put(pen, steps[3], 4);
    if (pen->program.layout == GO_1_16) {
        pen->at += pen->at % pen->program.word_size + 3 * pen->program.word_size;
        put_address(pen, TREE);
    } else {
        pen->at += 3 * 4;
        put(pen, TREE - HEADER, 4);
    }
}

static void put_functions(struct pen *pen)
{
    static const char names[] = "main.first\0main.second\0main.inlined", files[] = "a.go\0b.go";
    static const uint32_t units[] = {UINT32_MAX, 0, 5};
    /* Pairs of a zigzag change, from -1 at first, and a length. */
    static const uint8_t steps[] = {
        0,                                      /* offset 0 means none */
        2,  0x04, 48, 0x2c, 0,                  /* 1: frame sizes 0, 24 */
        2,  0x10, 2,  0x10, 1,  0x10, 0,        /* 6: files 0, 1, 0 */
        22, 0x10, 60, 0x10, 57, 0x10, 0,        /* 13: lines 10, 40, 11 */
        0,  0x10, 2,  0x10, 1,  0x10, 0,        /* 20: calls -1, 0, -1 */
        2,  0x08, 0,  4,    8,  0,    14, 8, 0, /* 27, 30, 33: size 0, file 1, line 6 */
    };
    memcpy(pen->file + NAMES, names, sizeof(names));
    memcpy(pen->file + UNITS, units, sizeof(units));
    memcpy(pen->file + FILES, files, sizeof(files));
    memcpy(pen->file + STEPS, steps, sizeof(steps));

    size_t width = pen->program.layout == GO_1_16 ? pen->program.word_size : 4;
    pen->at = FUNCTIONS;
    put_code_address(pen, CODE);
    put(pen, FIRST_RECORD - FUNCTIONS, width);
    put_code_address(pen, CODE + 0x40);
    put(pen, SECOND_RECORD - FUNCTIONS, width);
    put_code_address(pen, CODE_END);
    pen->at = FIRST_RECORD;
    put_record(pen, CODE, 0, (uint32_t[]){1, 6, 13, 20});
    pen->at = SECOND_RECORD;
    put_record(pen, CODE + 0x40, 11, (uint32_t[]){27, 30, 33, 0});
    pen->at = TREE + (pen->program.layout == GO_1_20 ? 4 : 12);
    put(pen, 23, 4);   /* main.inlined */
    put(pen, 0x0f, 4); /* called from line 10 */
}

static void put_header_and_module(struct pen *pen)
{
    static const size_t parts[] = {NAMES, UNITS, FILES, STEPS, FUNCTIONS, TREE};
    enum go_layout layout = pen->program.layout;
    size_t word = pen->program.word_size;
    pen->at = HEADER;
    put(pen, layout == GO_1_16 ? 0xfffffffa : layout == GO_1_18 ? 0xfffffff0 : 0xfffffff1, 6);
    put(pen, 1, 1);
    put(pen, word, 1);
    put_word(pen, 2);
    pen->at += layout == GO_1_16 ? word : 2 * word;
    for (size_t i = 0; i < GO_PART_COUNT; i++)
        put_word(pen, parts[i] - HEADER);

    pen->at = MODULE;
    put_address(pen, HEADER);
    for (size_t i = 0; i < GO_PART_COUNT; i++) {
        put_address(pen, parts[i]);
        put_word(pen, parts[i + 1] - parts[i]);
        put_word(pen, parts[i + 1] - parts[i]);
    }
    pen->at = MODULE + 21 * word;
    put_address(pen, CODE_END);
    put_address(pen, CODE);
    pen->at = MODULE + (layout == GO_1_20 ? 40 : 38) * word;
    put_address(pen, HEADER);
}

#define PUT_ELF_HEADERS(file, bits, machine)                                                       \
    do {                                                                                           \
        struct {                                                                                   \
            Elf##bits##_Ehdr header;                                                               \
            Elf##bits##_Phdr segments[2];                                                          \
        } all = {{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS##bits, ELFDATA2LSB, EV_CURRENT},    \
                  .e_type = ET_DYN,                                                                \
                  .e_machine = (machine),                                                          \
                  .e_version = EV_CURRENT,                                                         \
                  .e_phoff = sizeof(all.header),                                                   \
                  .e_ehsize = sizeof(all.header),                                                  \
                  .e_phentsize = sizeof(all.segments[0]),                                          \
                  .e_phnum = 2},                                                                   \
                 {{.p_type = PT_LOAD,                                                              \
                   .p_flags = PF_R | PF_W | PF_X,                                                  \
                   .p_vaddr = GO_BASE,                                                             \
                   .p_filesz = GO_PROGRAM_SIZE,                                                    \
                   .p_memsz = GO_PROGRAM_SIZE},                                                    \
                  {.p_type = PT_DYNAMIC,                                                           \
                   .p_offset = DYNAMIC,                                                            \
                   .p_vaddr = GO_BASE + DYNAMIC,                                                   \
                   .p_filesz = RELOCATIONS - DYNAMIC}}};                                           \
        memcpy(file, &all, sizeof(all));                                                           \
    } while (0)

void write_go_program(struct go_program program, uint8_t file[GO_PROGRAM_SIZE])
{
    struct pen pen = {.program = program, .file = file};
    memset(file, 0, GO_PROGRAM_SIZE);
    put_functions(&pen);
    put_header_and_module(&pen);
    pen.at = DYNAMIC;
    put_word(&pen, DT_RELA);
    put_word(&pen, GO_BASE + RELOCATIONS);
    put_word(&pen, DT_RELASZ);
    put_word(&pen, pen.relocation_count * sizeof(Elf64_Rela));
    if (program.word_size == 8)
        PUT_ELF_HEADERS(file, 64, EM_X86_64);
    else
        PUT_ELF_HEADERS(file, 32, EM_386);
}
