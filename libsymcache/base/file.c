#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/clock.h"

/* O_PATH reaches a file without opening it, which a device or a FIFO would act upon. */
static int reach(int root_fd, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = root_fd == OWN_ROOT ? open(path, O_PATH | O_CLOEXEC)
                                 : (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
    return fd < 0 ? -errno : fd;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

int file_identify(int fd, struct file_identity *identity)
{
    struct stat status;
    if (fstat(fd, &status))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -ENXIO;
    *identity = (struct file_identity){.device = status.st_dev,
                                       .inode = status.st_ino,
                                       .size = (uint64_t)status.st_size,
                                       .modified_ns = nanoseconds(status.st_mtim),
                                       .changed_ns = nanoseconds(status.st_ctim)};
    return 0;
}

int file_identify_path(int root_fd, const char *path, struct file_identity *identity)
{
    AUTO_CLOSE int handle = reach(root_fd, path);
    return handle < 0 ? handle : file_identify(handle, identity);
}

int file_open(int root_fd, const char *path)
{
    AUTO_CLOSE int handle = reach(root_fd, path);
    struct file_identity identity;
    int error = handle < 0 ? handle : file_identify(handle, &identity);
    if (error)
        return error;
    char link[48];
    snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", handle);
    /* O_NONBLOCK, or another user's lease on the file would hold us up. */
    int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    int fd = open(link, flags);
    if (fd < 0 && errno == ENOENT && root_fd == OWN_ROOT) /* /proc is not mounted */
        fd = open(path, flags);
    return fd < 0 ? -errno : fd;
}

int file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? -errno : -ENODATA;
    }
    return 0;
}

int file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}
