/*
 * Finds what is mapped at an address by reading the kernel's own tree of mappings, a maple tree
 * since Linux 6.1. There is then no copy to keep up to date, and none to lag behind a new process.
 * bpf_find_vma() cannot serve: with interrupts off it works once for each run of a program.
 *
 * No lock is held, so a node may change under us. The mapping that we reach counts only if it
 * says itself that it belongs to this process and holds the address.
 */
#pragma once

#include "unwind/state.bpf.h"

#define MAPLE_MAX_HEIGHT 8
#define MAPLE_NODE(entry) ((entry) & ~255ULL)
#define MAPLE_TYPE(entry) ((entry) >> 3 & 15)
enum {
    MAPLE_LEAF_64 = 1,
    MAPLE_RANGE_64,
    MAPLE_ARANGE_64
};

enum found {
    FOUND_NOTHING,
    FOUND_DATA,
    FOUND_CODE
};

/* A node is its parent, then the last address of each slot but the last, then the slots. */
static __always_inline bool descend(struct walk *walk, __u64 address)
{
    if (bpf_probe_read_kernel(walk->node, sizeof(walk->node), (void *)MAPLE_NODE(walk->entry)))
        return false;
    __u64 pivots = MAPLE_TYPE(walk->entry) == MAPLE_ARANGE_64 ? 9 : 15;
    __u64 slot = 0;
    for (; slot < pivots; slot++) {
        __u64 last = walk->node[1 + slot];
        if (last >= address) {
            walk->range_last = last;
            break;
        }
        if (last == 0 && slot > 0)
            break;
    }
    walk->entry = walk->node[within(1 + pivots + slot, NODE_WORDS)];
    return true;
}

static __always_inline struct vm_area_struct *find_vma(struct walk *walk, __u64 address)
{
    walk->range_last = ~0ULL;
    READ_MEMBER(walk->entry, (struct mm_struct *)walk->mm, mm_mt.ma_root);
    for (int height = 0; height < MAPLE_MAX_HEIGHT; height++) {
        walk->scratch = MAPLE_TYPE(walk->entry);
        if (!descend(walk, address))
            return NULL;
        if (walk->scratch == MAPLE_LEAF_64)
            return (struct vm_area_struct *)walk->entry;
    }
    return NULL;
}

#define READ_TIME(walk, target, inode, seconds, nanoseconds)                                       \
    do {                                                                                           \
        READ_MEMBER(target, inode, seconds);                                                       \
        READ_MEMBER((walk)->scratch, inode, nanoseconds);                                          \
        (target) = (target)*1000000000 + ((__u32)(walk)->scratch & ~I_CTIME_QUERIED);              \
    } while (0)

static __always_inline void read_file_key(struct walk *walk, struct inode *inode)
{
    struct file_key *key = &walk->key;
    struct inode___before_6_11 *old = (void *)inode;
    READ_MEMBER(key->inode, inode, i_ino);
    READ_MEMBER(key->size, inode, i_size);
    READ_MEMBER(walk->scratch, inode, i_sb);
    key->device = 0;
    READ_MEMBER(key->device, (struct super_block *)walk->scratch, s_dev);

    if (bpf_core_field_exists(old->i_mtime))
        READ_TIME(walk, key->modified_ns, old, i_mtime.tv_sec, i_mtime.tv_nsec);
    else if (bpf_core_field_exists(old->__i_mtime))
        READ_TIME(walk, key->modified_ns, old, __i_mtime.tv_sec, __i_mtime.tv_nsec);
    else
        READ_TIME(walk, key->modified_ns, inode, i_mtime_sec, i_mtime_nsec);

    if (bpf_core_field_exists(old->i_ctime))
        READ_TIME(walk, key->changed_ns, old, i_ctime.tv_sec, i_ctime.tv_nsec);
    else if (bpf_core_field_exists(old->__i_ctime))
        READ_TIME(walk, key->changed_ns, old, __i_ctime.tv_sec, __i_ctime.tv_nsec);
    else
        READ_TIME(walk, key->changed_ns, inode, i_ctime_sec, i_ctime_nsec);
}

static __always_inline __u32 number_of_file(struct walk *walk, struct inode *inode)
{
    read_file_key(walk, inode);
    __u32 *number = bpf_map_lookup_elem(&symcache_files, &walk->key);
    if (number)
        return *number;

    struct shared *shared = element(&symcache_shared, 0);
    if (!shared || shared->next_file >= MAX_FILES)
        return UNKNOWN_CODE;
    walk->file = __sync_fetch_and_add(&shared->next_file, 1);
    if (walk->file >= MAX_FILES)
        return UNKNOWN_CODE;
    struct file_slot *slot = &shared->files[within(walk->file, MAX_FILES)];
    slot->key = walk->key;
    READ_MEMBER(slot->generation, inode, i_generation);
    /* Another CPU may have been first. */
    bpf_map_update_elem(&symcache_files, &walk->key, &walk->file, BPF_NOEXIST);
    number = bpf_map_lookup_elem(&symcache_files, &walk->key);
    return number ? *number : walk->file;
}

/*
 * Fills walk->mapping, of data only its bounds, and returns an enum found. In any case
 * walk->range_last is the last address for which the answer is the same.
 */
__noinline long symcache_find_mapping(long slot, __u64 address)
{
    struct walk *walk = element(&symcache_walks, slot);
    if (!walk)
        return FOUND_NOTHING;
    struct code_mapping *mapping = &walk->mapping;
    struct vm_area_struct *vma = find_vma(walk, address);
    if (!vma)
        return FOUND_NOTHING;
    READ_MEMBER(walk->scratch, vma, vm_mm);
    READ_MEMBER(mapping->start, vma, vm_start);
    READ_MEMBER(mapping->end, vma, vm_end);
    if (walk->scratch != walk->mm || address < mapping->start || address >= mapping->end)
        return FOUND_NOTHING;
    READ_MEMBER(walk->scratch, vma, vm_flags);
    if (!(walk->scratch & VM_EXEC))
        return FOUND_DATA;

    /* Runtimes share a file between a writable and an executable view of their generated code. */
    walk->entry = 0;
    if (!(walk->scratch & VM_MAYSHARE))
        READ_MEMBER(walk->entry, vma, vm_file);
    mapping->offset = 0;
    if (walk->entry) {
        READ_MEMBER(mapping->offset, vma, vm_pgoff);
        mapping->offset <<= PAGE_SHIFT;
        READ_MEMBER(walk->entry, (struct file *)walk->entry, f_inode);
        mapping->file = number_of_file(walk, (struct inode *)walk->entry);
    } else if (mapping->start == walk->vdso) {
        mapping->file = VDSO_CODE;
    } else if (mapping->start == walk->deferred.cursor.trampoline) {
        mapping->file = UNKNOWN_CODE;
    } else {
        mapping->file = GENERATED_CODE;
    }
    return FOUND_CODE;
}

/* Keeps the mappings that the slot's last walk found, if the kernel shows that they still hold. */
static __always_inline void enter_address_space(struct walk *walk, struct mm_struct *mm)
{
    struct mm_struct___since_6_4 *older = (void *)mm;
    __u64 change = walk->known_change + 1;
    if (bpf_core_field_exists(mm->mm_lock_seq.sequence))
        change = mm->mm_lock_seq.sequence;
    else if (bpf_core_field_exists(older->mm_lock_seq))
        change = older->mm_lock_seq;
    if (walk->known_space != mm->context.ctx_id || walk->known_change != change)
        walk->known_count = 0;
    walk->known_space = mm->context.ctx_id;
    walk->known_change = change;
    walk->mm = (__u64)mm;
    walk->vdso = (__u64)mm->context.vdso;
    walk->mapping.end = 0;
}

/* Leaves the code at the address in walk->mapping. False if there is none. */
static __always_inline bool find_code(struct walk *walk, long slot, __u64 address)
{
    if (address >= walk->mapping.start && address < walk->mapping.end)
        return true;
    for (__u64 i = 0; i < KNOWN_MAPPINGS && i < walk->known_count; i++) {
        if (address - walk->known[i].start < walk->known[i].end - walk->known[i].start) {
            walk->mapping = walk->known[i];
            return true;
        }
    }
    if (symcache_find_mapping(slot, address) != FOUND_CODE) {
        walk->mapping.end = 0;
        return false;
    }
    walk->known[within(walk->known_count++, KNOWN_MAPPINGS)] = walk->mapping;
    return true;
}
