#include "process/overlay.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/remote.h"
#include "process/event.h"
#include "process/procfs.h"

static int open_if_on_overlay(int handle, const struct file_identity *identity)
{
    struct statfs system;
    if (major(identity->device) != 0 || device_is_remote(identity->device) ||
        fstatfs(handle, &system) || system.f_type != OVERLAYFS_SUPER_MAGIC)
        return -1;
    return file_open_reached(handle);
}

bool overlay_maps_as(int handle, const struct file_identity *identity, const struct region *region)
{
    AUTO_CLOSE int fd = open_if_on_overlay(handle, identity);
    /* A mapping that is never touched, only to learn what the kernel calls it. */
    void *page = fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    if (page == MAP_FAILED)
        return false;
    struct region ours = {0};
    procfs_own_region_at((uintptr_t)page, &ours);
    munmap(page, 1);
    return ours.inode == region->inode && ours.device == region->device;
}

bool overlay_was_replaced(int handle, const struct file_identity *identity,
                          const struct region *region)
{
    AUTO_CLOSE int fd = region->image ? open_if_on_overlay(handle, identity) : -1;
    /* The first page has the file's layout and its build id, and loaders leave it alone. */
    char mapped[MAPPING_UNIT], stored[MAPPING_UNIT];
    size_t size = identity->size < sizeof(stored) ? identity->size : sizeof(stored);
    return fd >= 0 && !file_read_at(fd, stored, size, 0) &&
           !procfs_read_at(region->tid, "mem", mapped, size, region->image) &&
           memcmp(mapped, stored, size) != 0;
}
