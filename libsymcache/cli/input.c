#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "report/stacks.h"

int input_open(const char *path)
{
    int fd = strcmp(path, "-") != 0 ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    if (fd < 0)
        input_error(path, -errno);
    return fd;
}

int input_error(const char *path, int error)
{
    const char *cause = error == -EILSEQ ? "it is UTF-16; convert it with iconv -f UTF-16 -t UTF-8"
                                         : strerror(-error);
    log_message("cannot read %s: %s", strcmp(path, "-") != 0 ? path : "standard input", cause);
    return EXIT_FAILURE;
}
