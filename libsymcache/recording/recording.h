/* A session's history and indexes in one file, so that stacks can be named later and elsewhere. */
#pragma once

#include <stdbool.h>

#include "symcache.h"

/*
 * Opens a session that knows what the recording holds, and nothing of this machine's processes.
 * options may be NULL. Logs what is wrong with the file, and returns -errno. A recording that was
 * cut short opens, with a message.
 */
int recording_load(const char *path, const struct symcache_options *options,
                   struct symcache **session);

/* The same for an open file, which may be a pipe. name is for messages. */
int recording_read(int fd, const char *name, const struct symcache_options *options,
                   struct symcache **session);

struct recorder;

/* Observes a session that has not started yet. NULL if memory ran out. */
struct recorder *recorder_new(struct symcache *session, bool is_light);

/* Writes what is known so far, and from then on what is new, four times a second. */
int recorder_start(struct recorder *recorder, int fd, const char *name);

/* The first error of writing, which has been logged; or 0. */
int recorder_error(const struct recorder *recorder);

/* Waits for the indexes, ends the recording, and frees the recorder. Returns recorder_error(). */
int recorder_finish(struct recorder *recorder);
