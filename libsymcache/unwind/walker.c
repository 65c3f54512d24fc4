#include "unwind/walker.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "unwind/load.h"

extern const char walker_object_start[], walker_object_end[];
__asm__(".pushsection .rodata\n"
        ".balign 8\n"
        "walker_object_start: .incbin \"" WALKER_OBJECT "\"\n"
        "walker_object_end:\n"
        ".popsection\n");

static int fail(struct walker *walker, int error, const char *what, const char *detail)
{
    snprintf(walker->failure, sizeof(walker->failure), "%s: %s", what,
             detail ? detail : strerror(-error));
    return error;
}

static int load(struct walker *walker)
{
    if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
        return fail(walker, -errno, "the kernel has no BTF", NULL);
    char log[VERIFIER_LOG_SIZE] = "";
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "symcache");
    walker->object = bpf_object__open_mem(walker_object_start,
                                          walker_object_end - walker_object_start, &options);
    if (!walker->object)
        return fail(walker, -errno, "libbpf cannot read the unwinder", NULL);
    struct bpf_program *model = bpf_object__next_program(walker->object, NULL);
    bpf_program__set_log_buf(model, log, sizeof(log));
    bpf_program__set_log_level(model, VERIFIER_ERRORS_ONLY);
    int error = bpf_object__load(walker->object);
    return error ? fail(walker, error, "the kernel refused the unwinder, which needs Linux 6.1",
                        verifier_complaint(log))
                 : 0;
}

/* The kernel has moved the model's instructions, but it lists their functions in order. */
static int describe_code(struct walker *walker, const struct bpf_program *model)
{
    struct walker_code *code = &walker->code;
    struct bpf_func_info types[MAX_WALKER_FUNCTIONS];
    struct bpf_prog_info info = {.func_info = (uintptr_t)types,
                                 .func_info_rec_size = sizeof(*types),
                                 .nr_func_info = COUNT_OF(types)};
    uint32_t starts[MAX_WALKER_FUNCTIONS], info_size = sizeof(info);
    code->instructions = bpf_program__insns(model);
    code->count = bpf_program__insn_cnt(model);
    int count = find_functions(code->instructions, code->count, starts, COUNT_OF(starts));
    if (bpf_obj_get_info_by_fd(bpf_program__fd(model), &info, &info_size) < 0)
        return -errno;
    if (count != (int)info.nr_func_info || !info.func_info)
        return -EPERM;

    const struct btf *btf = bpf_object__btf(walker->object);
    for (int i = 0; i < count; i++) {
        const struct btf_type *type = btf__type_by_id(btf, types[i].type_id);
        struct walker_function *function = &code->functions[code->function_count++];
        function->start = starts[i];
        function->is_global = btf_vlen(type) == BTF_FUNC_GLOBAL;
        if (function->is_global)
            function->argument_count = btf_vlen(btf__type_by_id(btf, type->type));
        snprintf(function->name, sizeof(function->name), "%s",
                 btf__name_by_offset(btf, type->name_off));
        if (strcmp(function->name, "stand_in_for_get_stackid") == 0)
            code->get_stackid = i;
        else if (strcmp(function->name, "stand_in_for_get_stack") == 0)
            code->get_stack = i;
    }
    return code->get_stackid && code->get_stack ? 0 : -ENOENT;
}

static void *map_memory(const struct walker *walker, const char *name, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_object__find_map_fd_by_name(walker->object, name), 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

static bool finds_own_frame(const struct bpf_program *model)
{
    uint64_t arguments[] = {BPF_F_USER_STACK, 0};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    return bpf_prog_test_run_opts(bpf_program__fd(model), &run) == 0 && run.retval;
}

int walker_open(struct walker *walker)
{
    *walker = (struct walker){0};
    /* The tool may share libbpf with us, and would print our trouble as its own. */
    libbpf_print_fn_t print = libbpf_set_print(NULL);
    int error = load(walker);
    libbpf_set_print(print);
    if (error)
        return error;

    const struct bpf_program *model = bpf_object__next_program(walker->object, NULL);
    error = describe_code(walker, model);
    if (error)
        return fail(walker, error, "cannot list the unwinder's functions", NULL);
    walker->ring_fd = bpf_object__find_map_fd_by_name(walker->object, "symcache_ring");
    walker->files_fd = bpf_object__find_map_fd_by_name(walker->object, "symcache_files");
    walker->stacks_fd = bpf_object__find_map_fd_by_name(walker->object, "symcache_stacks");
    walker->shared = map_memory(walker, "symcache_shared", sizeof(struct shared));
    walker->arena = walker->shared ? map_memory(walker, "symcache_tables", ARENA_BYTES) : NULL;
    if (!walker->arena)
        return fail(walker, -errno, "cannot map the unwinder's memory", NULL);

    struct shared *shared = walker->shared;
    if (getrandom(&shared->seed, sizeof(shared->seed), GRND_NONBLOCK) < 0)
        shared->seed = now_ns();
    shared->next_file = FIRST_FILE;
    shared->files[GENERATED_CODE].table = TABLE_NOT_ELF;
    shared->files[VDSO_CODE].table = shared->files[UNKNOWN_CODE].table = TABLE_UNAVAILABLE;
    if (!finds_own_frame(model))
        return fail(walker, -ENOTSUP, "the unwinder cannot read this kernel's mappings", NULL);
    return 0;
}

void walker_close(struct walker *walker)
{
    if (walker->shared)
        munmap(walker->shared, sizeof(struct shared));
    if (walker->arena)
        munmap(walker->arena, ARENA_BYTES);
    bpf_object__close(walker->object);
}

uint32_t walker_number_file(struct walker *walker, const struct file_key *key, uint32_t generation)
{
    uint32_t number;
    if (bpf_map_lookup_elem(walker->files_fd, key, &number) == 0)
        return number;
    number = __atomic_fetch_add(&walker->shared->next_file, 1, __ATOMIC_RELAXED);
    if (number >= MAX_FILES)
        return 0;
    walker->shared->files[number] = (struct file_slot){.key = *key, .generation = generation};
    bpf_map_update_elem(walker->files_fd, key, &number, BPF_NOEXIST);
    return bpf_map_lookup_elem(walker->files_fd, key, &number) == 0 ? number : 0;
}

void walker_forget_stack(struct walker *walker, uint64_t hash)
{
    bpf_map_delete_elem(walker->stacks_fd, &hash);
}
