/*
 * The library that `symcache run` preloads. Wrappers such as timeout or a shell get it too, so
 * it needs only libc and does nothing until it finds itself in a process that uses libbcc.
 */
#pragma once

#include <stdbool.h>

#include "symcache.h"

#define EXPORTED __attribute__((visibility("default")))

struct library {
    __typeof__(symcache_shared) *shared;
    __typeof__(symcache_snapshot) *snapshot;
    __typeof__(symcache_resolve) *resolve;
    __typeof__(symcache_bpf) *bpf;
};

/* Valid once plugin_session() has given a session. */
extern struct library library;

/* Set in bcc's Python tools, which print names into folded stacks as they are. */
extern bool is_python_tool;

/* Loads libsymcache and starts recording, the first time. */
void plugin_activate(void);

/* NULL where the tool is to run as it does without us. */
struct symcache *plugin_session(void);

/* libbcc's own function of that name, or NULL. */
void *plugin_find_in_libbcc(const char *name);
