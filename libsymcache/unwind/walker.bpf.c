/*
 * The code that is appended to a tool's programs. Their calls of the stack helpers go to the two
 * stand-ins, which the verifier checks anew for each call and which are therefore small. The
 * functions that are not static are checked once for each program, and take only numbers.
 */
#include <asm-generic/errno-base.h>

#include "unwind/defer.bpf.h"
#include "unwind/search.h"

/* symcache_walk() leaves this stack to the kernel's helper: it is not that of 64-bit user code. */
#define NOT_OURS (-EINVAL)

static __always_inline void count_end(struct shared *shared, enum walk_end end)
{
    if (end >= WALK_DEFERRED)
        __sync_fetch_and_add(&shared->ends[within(end, END_COUNTERS)], 1);
}

static __always_inline void append_frame(struct walk *walk)
{
    __u64 index = within(walk->count++, MAX_FRAMES);
    if (walk->output == OUTPUT_BOTH)
        walk->stack.frames[index] = walk->frame;
    else if (walk->output == OUTPUT_PLACES && PLACE_FILE(walk->frame.place) >= FIRST_FILE)
        walk->values[index] = walk->frame.place;
    else
        walk->values[index] = walk->frame.address;
    walk->stack.hash =
        mix_hash(walk->stack.hash ^ mix_hash(walk->frame.place, 0), walk->frame.address);
}

static __always_inline void append_mark(struct walk *walk, __u64 mark)
{
    walk->frame = (struct frame){mark, mark};
    if (walk->count < walk->depth)
        append_frame(walk);
}

static __always_inline void append_unless_skipped(struct walk *walk)
{
    if (walk->deferred.cursor.skip > 0)
        walk->deferred.cursor.skip--;
    else
        append_frame(walk);
}

/* Most frames were in a recent stack too, and a search touches several lines of cache. */
static __always_inline union rule recall_rule(struct walk *walk, __u64 table, __u64 offset)
{
    __u64 key = (__u64)walk->evictions << 48 | walk->mapping.file << 32 | offset;
    struct known_rule *known =
        &walk->rules[within(mix_hash(0, key) >> (64 - KNOWN_RULE_BITS), KNOWN_RULES)];
    if (offset >> 32)
        return (union rule){.kind = RULE_UNKNOWN};
    if (known->key != key) {
        struct tables *tables = element(&symcache_tables, 0);
        if (!tables)
            return (union rule){.kind = RULE_UNKNOWN};
        known->rule = find_rule(tables, table, offset);
        known->key = key;
    }
    return known->rule;
}

/* Appends the cursor's frame, which is in walk->mapping, and moves on to its caller. */
__noinline long symcache_next_frame(long slot)
{
    struct walk *walk = element(&symcache_walks, slot);
    struct shared *shared = element(&symcache_shared, 0);
    if (!walk || !shared)
        return WALK_BUSY;
    struct cursor *cursor = &walk->deferred.cursor;
    __u64 table = shared->files[within(walk->mapping.file, MAX_FILES)].table;
    union rule rule = {.kind = table == TABLE_NOT_ELF ? RULE_FRAME_POINTER : RULE_UNKNOWN};
    if (table >= FIRST_TABLE)
        rule = recall_rule(walk, table, offset_to_find(cursor, &walk->mapping));
    if (is_false_frame(walk, cursor, rule))
        return WALK_BAD_FRAME;
    walk->frame = (struct frame){cursor->ip, place_of(cursor, &walk->mapping, rule)};
    if (table <= TABLE_ASKED_FOR)
        return WALK_NO_TABLE_YET;
    append_unless_skipped(walk);
    if (walk->count >= walk->depth)
        return WALK_AT_DEPTH;
    return table == TABLE_UNAVAILABLE ? WALK_NO_FILE : step(walk, cursor, rule, &walk->scratch);
}

static long walk_frame(__u64 round, struct loop *loop)
{
    struct walk *walk = loop->walk;
    (void)round;
    /* Another thread may have been changing the tree of mappings, so look twice. */
    if (find_code(walk, loop->slot, address_to_find(&walk->deferred.cursor)))
        walk->end = symcache_next_frame(loop->slot);
    else
        walk->end = walk->retries++ ? WALK_BAD_FRAME : WALK_GOES_ON;
    return walk->end != WALK_GOES_ON;
}

static long note_probed_return(__u64 round, struct loop *loop)
{
    struct walk *walk = loop->walk;
    struct return_instance *instance = (void *)walk->scratch;
    struct probed_return *probed = &walk->deferred.cursor.probed[within(round, MAX_PROBED_RETURNS)];
    READ_MEMBER(probed->slot, instance, stack);
    READ_MEMBER(probed->address, instance, orig_ret_vaddr);
    READ_MEMBER(walk->scratch, instance, next);
    walk->deferred.cursor.probed_count++;
    return walk->scratch == 0;
}

/* Return probes replace return addresses, and a probed instruction runs from a copy. */
static __always_inline void undo_uprobes(struct loop *loop, struct task_struct *task)
{
    struct walk *walk = loop->walk;
    struct cursor *cursor = &walk->deferred.cursor;
    cursor->trampoline = cursor->probed_count = 0;
    if (!bpf_core_field_exists(task->utask))
        return;
    walk->scratch = (__u64)task->mm->uprobes_state.xol_area;
    if (!walk->scratch)
        return;
    READ_MEMBER(cursor->trampoline, (struct xol_area *)walk->scratch, vaddr);
    struct uprobe_task *probes = task->utask;
    if (!probes)
        return;
    if (probes->active_uprobe && cursor->ip == probes->xol_vaddr)
        cursor->ip = probes->vaddr;
    walk->scratch = (__u64)probes->return_instances;
    if (walk->scratch)
        bpf_loop(MAX_PROBED_RETURNS, note_probed_return, loop, 0);
}

static __always_inline void ask_for_table(struct walk *walk, struct shared *shared)
{
    __u32 *table = &shared->files[within(walk->mapping.file, MAX_FILES)].table;
    struct record_header *request = &walk->deferred.header;
    *request = (struct record_header){RECORD_WANT, walk->mapping.file};
    if (__sync_val_compare_and_swap(table, TABLE_ABSENT, TABLE_ASKED_FOR) == TABLE_ABSENT &&
        bpf_ringbuf_output(&symcache_ring, request, sizeof(*request), BPF_RB_FORCE_WAKEUP))
        __sync_val_compare_and_swap(table, TABLE_ASKED_FOR, TABLE_ABSENT);
}

/* Ends the stack with a token or a mark where it needs one. */
static __always_inline void finish(struct walk *walk, struct shared *shared, long slot)
{
    if (walk->end == WALK_NO_TABLE_YET) {
        ask_for_table(walk, shared);
        bool is_last = walk->count + 1 == walk->depth && walk->deferred.cursor.skip == 0;
        __u64 token = is_last || walk->output == OUTPUT_ADDRESSES ? 0 : symcache_defer(slot);
        if (token) {
            append_mark(walk, token);
            walk->end = WALK_DEFERRED;
        } else {
            append_unless_skipped(walk);
            if (walk->count >= walk->depth)
                walk->end = WALK_AT_DEPTH;
        }
    }
    if (walk->end > WALK_DEFERRED)
        append_mark(walk, TRUNCATED_FRAME);
    count_end(shared, walk->end);
}

/* Returns a slot, which the caller must release, or SLOTS. */
__noinline long symcache_claim_slot(void)
{
    for (long slot = 0; slot < SLOTS; slot++) {
        struct walk *walk = element(&symcache_walks, slot);
        if (walk && __sync_val_compare_and_swap(&walk->busy, false, true) == false)
            return slot;
    }
    struct shared *shared = element(&symcache_shared, 0);
    if (shared)
        count_end(shared, WALK_BUSY);
    return SLOTS;
}

static __always_inline void release_slot(struct walk *walk)
{
    barrier();
    *(volatile __u32 *)&walk->busy = false;
}

/* The size of a stack in the map that a stand-in was given, or 0 if it holds build ids. */
static __always_inline __u64 read_stack_map(struct walk *walk)
{
    struct bpf_map *map = walk->stack_map;
    walk->scratch = 0;
    READ_MEMBER(walk->scratch, map, map_flags);
    if (walk->scratch & BPF_F_STACK_BUILD_ID)
        return 0;
    READ_MEMBER(walk->stack.map_id, map, id);
    READ_MEMBER(walk->scratch, map, value_size);
    return walk->scratch;
}

/*
 * Walks the current thread's stack, for a buffer of a size or else for walk->stack_map.
 * Returns 0 or NOT_OURS.
 */
__noinline long symcache_walk(long slot, __u64 flags, __u64 size)
{
    struct walk *walk = element(&symcache_walks, slot);
    struct shared *shared = element(&symcache_shared, 0);
    struct task_struct *task = bpf_get_current_task_btf();
    if (!walk || !shared || !task->mm || task->flags & PF_KTHREAD)
        return NOT_OURS;
    struct cursor *cursor = &walk->deferred.cursor;
    bpf_probe_read_kernel(cursor->registers, sizeof(cursor->registers),
                          (void *)bpf_task_pt_regs(task));
    walk->output = !size ? OUTPUT_BOTH : shared->records_places ? OUTPUT_PLACES : OUTPUT_ADDRESSES;
    size = size ? size : read_stack_map(walk);
    if (!size || !start_cursor(cursor))
        return NOT_OURS;
    walk->stack.may_expire = !!(flags & BPF_F_REUSE_STACKID);
    cursor->skip = flags & BPF_F_SKIP_FIELD_MASK;
    walk->depth = size / WORD < MAX_FRAMES ? size / WORD : MAX_FRAMES;
    walk->count = walk->retries = 0;
    walk->window_start = NO_WINDOW;
    walk->stack.hash = shared->seed;
    /* In the middle of an exec, the registers belong to a program that is gone. */
    if (!task->mm->start_code)
        return 0;

    struct loop loop = {walk, slot};
    cursor->first_sp = task->mm->start_stack;
    enter_address_space(walk, task->mm);
    undo_uprobes(&loop, task);
    walk->evictions = *(volatile __u32 *)&shared->evictions;
    bpf_loop(walk->depth + cursor->skip + 1, walk_frame, &loop, 0);
    if (walk->evictions != *(volatile __u32 *)&shared->evictions) {
        walk->count = 0;
        walk->end = WALK_NO_ROOM;
    }
    finish(walk, shared, slot);
    return 0;
}

/* Returns the id of the slot's stack, or -errno. User space gets the frames of a new one. */
__noinline long symcache_store(long slot)
{
    struct walk *walk = element(&symcache_walks, slot);
    struct shared *shared = element(&symcache_shared, 0);
    if (!walk || !shared || walk->count == 0)
        return -EFAULT;
    struct stack_record *record = &walk->stack;
    record->hash = mix_hash(record->hash, record->map_id);
    __u32 *id = bpf_map_lookup_elem(&symcache_stacks, &record->hash);
    if (id)
        return *id;

    record->header.type = RECORD_STACK;
    record->header.number =
        FIRST_STACK_ID | __sync_fetch_and_add(&shared->next_stack, 1) % FIRST_STACK_ID;
    record->count = walk->count;
    if (!bpf_map_update_elem(&symcache_stacks, &record->hash, &record->header.number,
                             BPF_NOEXIST)) {
        /* A lookup reads the ring, so user space need not wake until that fills. */
        __u64 wake = bpf_ringbuf_query(&symcache_ring, BPF_RB_AVAIL_DATA) > RING_BYTES / 8
                         ? BPF_RB_FORCE_WAKEUP
                         : BPF_RB_NO_WAKEUP;
        __u64 size =
            offsetof(struct stack_record, frames) + (__u64)walk->count * sizeof(struct frame);
        barrier_var(size);
        if (size <= sizeof(*record) && !bpf_ringbuf_output(&symcache_ring, record, size, wake))
            return record->header.number;
        bpf_map_delete_elem(&symcache_stacks, &record->hash);
    }
    id = bpf_map_lookup_elem(&symcache_stacks, &record->hash);
    if (id)
        return *id;
    count_end(shared, WALK_NO_ROOM);
    return -ENOMEM;
}

static __noinline long stand_in_for_get_stackid(void *context, struct bpf_map *map, __u64 flags)
{
    const __u64 ignored = BPF_F_SKIP_FIELD_MASK | BPF_F_FAST_STACK_CMP | BPF_F_REUSE_STACKID;
    if ((flags & ~ignored) != BPF_F_USER_STACK)
        return bpf_get_stackid(context, map, flags);
    long slot = symcache_claim_slot();
    struct walk *walk = element(&symcache_walks, slot);
    if (!walk)
        return -EBUSY;
    walk->stack_map = map;
    long result = symcache_walk(slot, flags, 0);
    if (result == 0)
        result = symcache_store(slot);
    release_slot(walk);
    return result == NOT_OURS ? bpf_get_stackid(context, map, flags) : result;
}

static __noinline long stand_in_for_get_stack(void *context, void *buffer, __u64 size, __u64 flags)
{
    if ((flags & ~BPF_F_SKIP_FIELD_MASK) != BPF_F_USER_STACK || size % WORD || size == 0)
        return bpf_get_stack(context, buffer, size, flags);
    /* A read that fails clears its buffer, as the helper clears what it does not fill. */
    bpf_probe_read_kernel(buffer, size, NULL);
    long slot = symcache_claim_slot();
    struct walk *walk = element(&symcache_walks, slot);
    if (!walk)
        return -EBUSY;
    if (symcache_walk(slot, flags, size) == NOT_OURS) {
        release_slot(walk);
        return bpf_get_stack(context, buffer, size, flags);
    }
    /* The tool's code relies on the verifier's knowing that the result is at most size. */
    __u64 filled = (__u64)walk->count * WORD;
    barrier_var(filled);
    if (filled > size)
        filled = size;
    barrier_var(filled);
    bpf_probe_read_kernel(buffer, filled, walk->values);
    release_slot(walk);
    return filled;
}

struct {
    __uint(type, BPF_MAP_TYPE_STACK_TRACE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
} symcache_sample SEC(".maps");

/*
 * libbpf relocates the functions above as part of this program, from which they are copied.
 * Run once, it also shows whether this kernel's mappings can be read: it returns true if the
 * thread's own first frame is found. The barriers keep clang from specializing the stand-ins.
 */
SEC("raw_tp")
int symcache_model(struct bpf_raw_tracepoint_args *context)
{
    __u64 frame = 0, size = sizeof(frame);
    void *buffer = &frame, *map = &symcache_sample;
    barrier_var(size);
    barrier_var(buffer);
    barrier_var(map);
    if (context->args[1])
        return stand_in_for_get_stackid(context, map, context->args[0]);
    return stand_in_for_get_stack(context, buffer, size, context->args[0]) == sizeof(frame) &&
           frame != TRUNCATED_FRAME;
}

char symcache_license[] SEC("license") = "GPL";
