/* usage: stalling_fs FILE FLAG MOUNTPOINT. Serves FILE as /app, and never answers once FLAG exists.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <string.h>
#include <unistd.h>

static int served;
static const char *flag;

static void stall_if_told(void)
{
    while (!access(flag, F_OK))
        sleep(1);
}

static int get_attributes(const char *path, struct stat *status, struct fuse_file_info *file)
{
    (void)file;
    stall_if_told();
    if (!strcmp(path, "/app"))
        return fstat(served, status);
    status->st_mode = S_IFDIR | 0755;
    return strcmp(path, "/") != 0 ? -ENOENT : 0;
}

static int read_file(const char *path, char *data, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    (void)path, (void)file;
    stall_if_told();
    return (int)pread(served, data, size, offset);
}

static int open_file(const char *path, struct fuse_file_info *file)
{
    (void)path, (void)file;
    stall_if_told();
    return 0;
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {
        .getattr = get_attributes, .open = open_file, .read = read_file};
    if (argc != 4 || (served = open(argv[1], O_RDONLY)) < 0)
        return 2;
    flag = argv[2];
    char *arguments[] = {argv[0], "-f", "-oallow_other,entry_timeout=0,attr_timeout=0", argv[3]};
    return fuse_main(4, arguments, &operations, NULL);
}
