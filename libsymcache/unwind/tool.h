/* What the command line of the tracer that we run in tells about its needs. */
#pragma once

#include "base/array.h"

struct tool {
    /*
     * It prints only the names of the frames that bpf_get_stack() gives it, so they may be places
     * and tokens. Nothing in its programs shows that, and it can read them without a system call.
     */
    bool hides_frames;
    struct buffer text; /* its arguments and its script */
};

/* arguments are as in /proc/PID/cmdline. stack_mode is $BPFTRACE_STACK_MODE, or NULL. */
void tool_examine(struct tool *tool, const char *name, const char *arguments, size_t size,
                  const char *stack_mode);
void tool_examine_self(struct tool *tool);

/* Visits the ELF files that it names, such as probe targets and a command to run. */
void tool_visit_programs(const struct tool *tool, void (*visit)(const char *path, void *context),
                         void *context);

void tool_free(struct tool *tool);
