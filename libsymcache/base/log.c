#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "symcache.h"

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static symcache_log_fn sink;
static void *sink_context;

void symcache_set_log(symcache_log_fn log, void *context)
{
    LOCK_SCOPE(&sink_lock);
    sink = log;
    sink_context = context;
}

void log_message(const char *format, ...)
{
    int saved_errno = errno;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    text_make_printable(message, strlen(message));

    LOCK_SCOPE(&sink_lock);
    if (sink)
        sink(message, sink_context);
    else
        fprintf(stderr, "symcache: %s\n", message);
    errno = saved_errno;
}
