/* The follower runs under the session's lock, so it stays off file systems that can stall. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether a server answers for this device's files, as with FUSE and NFS. */
bool jit_may_stall(dev_t device);

/* An O_PATH descriptor of a local directory inside root_fd, which may be OWN_ROOT; or -1. */
int jit_open_directory(int root_fd, const char *path);
