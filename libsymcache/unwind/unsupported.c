/* Takes the place of unwinding.c on architectures that have no walker. */
#include "unwinding.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

int unwinding_open(struct symcache *session, struct unwinding **unwinding)
{
    (void)session;
    *unwinding = NULL;
    log_message("stacks need frame pointers: unwinding is not supported on this architecture");
    return -ENOTSUP;
}

void unwinding_close(struct unwinding *unwinding)
{
    (void)unwinding;
}

long unwinding_bpf(struct unwinding *unwinding, int command, union bpf_attr *attr, unsigned size)
{
    (void)unwinding;
    long result = syscall(SYS_bpf, command, attr, size);
    return result < 0 ? -errno : result;
}

void unwinding_file_ready(struct unwinding *unwinding, const struct mapped_file *file)
{
    (void)unwinding, (void)file;
}

size_t unwinding_decode(struct unwinding *unwinding, uint64_t value, struct unwound_frame *frames,
                        size_t capacity)
{
    (void)unwinding, (void)value, (void)frames, (void)capacity;
    return 0;
}

void unwinding_report(struct unwinding *unwinding)
{
    (void)unwinding;
}
