/* The walker's BPF object in the kernel: its maps, and its code for splicing. */
#pragma once

#include "unwind/abi.h"
#include "unwind/splice.h"

struct walker {
    struct bpf_object *object;
    struct walker_code code;
    struct shared *shared;
    uint8_t *arena; /* ARENA_BYTES of them */
    int ring_fd, files_fd, stacks_fd;
    char failure[256];
};

/* Loads it and tries it on this thread. On failure, `failure` says why. Close it in any case. */
int walker_open(struct walker *walker);
void walker_close(struct walker *walker);

/* The number that the walker has or will have for a file; 0 if they have run out. */
uint32_t walker_number_file(struct walker *walker, const struct file_key *key, uint32_t generation);

/* Has the walker send a stack anew when it next meets it. */
void walker_forget_stack(struct walker *walker, uint64_t hash);
