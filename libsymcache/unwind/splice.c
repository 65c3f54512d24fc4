#include "unwind/splice.h"

#include <errno.h>
#include <string.h>

#define CALL (BPF_JMP | BPF_CALL)
#define LOAD_64 (BPF_LD | BPF_IMM | BPF_DW)
#define NOT_PLACED 0

static bool refers_to_function(const struct bpf_insn *instruction)
{
    return (instruction->code == CALL && instruction->src_reg == BPF_PSEUDO_CALL) ||
           (instruction->code == LOAD_64 && instruction->src_reg == BPF_PSEUDO_FUNC);
}

static int64_t target_of(const struct bpf_insn *program, size_t position)
{
    return (int64_t)position + 1 + program[position].imm;
}

int find_functions(const struct bpf_insn *program, size_t count, uint32_t *starts, size_t capacity)
{
    size_t found = 1;
    starts[0] = 0;
    for (size_t i = 0; i < count; i++) {
        if (!refers_to_function(&program[i]))
            continue;
        int64_t target = target_of(program, i);
        if (target < 0 || target >= (int64_t)count)
            return -EINVAL;
        size_t place = found;
        while (starts[place - 1] > target)
            place--;
        if (starts[place - 1] == target)
            continue;
        if (found == capacity)
            return -E2BIG;
        memmove(&starts[place + 1], &starts[place], (found++ - place) * sizeof(*starts));
        starts[place] = target;
    }
    return found;
}

struct linker {
    const struct walker_code *walker;
    struct spliced *spliced;
    uint32_t placed[MAX_WALKER_FUNCTIONS];
};

static int link_to(struct linker *linker, size_t position, size_t function);

/* The verifier refuses code that nothing calls, so only what is reached gets appended. */
static int append_function(struct linker *linker, size_t function)
{
    const struct walker_code *walker = linker->walker;
    struct spliced *spliced = linker->spliced;
    size_t start = walker->functions[function].start, placed = spliced->instructions.count;
    size_t end = function + 1 < walker->function_count ? walker->functions[function + 1].start
                                                       : walker->count;
    if (!array_reserve(&spliced->instructions, end - start))
        return -ENOMEM;
    memcpy(&spliced->instructions.items[placed], &walker->instructions[start],
           (end - start) * sizeof(struct bpf_insn));
    spliced->instructions.count += end - start;
    linker->placed[function] = placed;
    spliced->appended[spliced->appended_count] = walker->functions[function];
    spliced->appended[spliced->appended_count++].start = placed;

    for (size_t i = start; i < end; i++) {
        if (!refers_to_function(&walker->instructions[i]))
            continue;
        size_t callee = 0;
        while (callee < walker->function_count &&
               walker->functions[callee].start != target_of(walker->instructions, i))
            callee++;
        int error =
            callee < walker->function_count ? link_to(linker, placed + i - start, callee) : -EINVAL;
        if (error)
            return error;
    }
    return 0;
}

static int link_to(struct linker *linker, size_t position, size_t function)
{
    int error = linker->placed[function] == NOT_PLACED ? append_function(linker, function) : 0;
    linker->spliced->instructions.items[position].imm =
        (int32_t)linker->placed[function] - (int32_t)position - 1;
    return error;
}

static bool is_stack_helper(const struct bpf_insn *instruction)
{
    return instruction->code == CALL && instruction->src_reg == 0 &&
           (instruction->imm == BPF_FUNC_get_stackid || instruction->imm == BPF_FUNC_get_stack);
}

int splice_program(const struct walker_code *walker, const struct bpf_insn *program, size_t count,
                   struct spliced *spliced)
{
    *spliced = (struct spliced){0};
    if (count == 0 || count > MAX_PROGRAM_SIZE)
        return -E2BIG;
    if (!array_reserve(&spliced->instructions, count))
        return -ENOMEM;
    memcpy(spliced->instructions.items, program, count * sizeof(*program));
    spliced->instructions.count = count;

    /* The stand-ins test the flags, and hand requests for kernel stacks on to the helper. */
    struct linker linker = {.walker = walker, .spliced = spliced};
    int changed = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_stack_helper(&program[i]))
            continue;
        spliced->instructions.items[i].src_reg = BPF_PSEUDO_CALL;
        int error =
            link_to(&linker, i,
                    program[i].imm == BPF_FUNC_get_stack ? walker->get_stack : walker->get_stackid);
        if (error)
            return error;
        changed++;
    }
    return changed;
}
