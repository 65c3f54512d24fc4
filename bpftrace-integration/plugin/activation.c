#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "plugin.h"
#include "run_protocol.h"

struct library library;
bool is_python_tool;
static atomic_bool is_active;

static void *(*real_dlopen(void))(const char *, int)
{
    return (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
}

static void leave_preload_list(void)
{
    const char *list = getenv("LD_PRELOAD");
    char *kept = list ? calloc(1, strlen(list) + 1) : NULL;
    if (!kept)
        return;
    for (size_t length, used = 0; *(list += strspn(list, ": ")); list += length) {
        length = strcspn(list, ": ");
        if (memmem(list, length, PLUGIN_FILE, strlen(PLUGIN_FILE)))
            continue;
        used += (size_t)sprintf(kept + used, "%s%.*s", used ? ":" : "", (int)length, list);
    }
    if (*kept)
        setenv("LD_PRELOAD", kept, 1);
    else
        unsetenv("LD_PRELOAD");
    free(kept);
}

static void drop_last_entry(const char *variable, const char *entry, size_t length)
{
    const char *list = getenv(variable), *colon = list ? strrchr(list, ':') : NULL;
    const char *last = colon ? colon + 1 : list;
    if (!last || strlen(last) != length || memcmp(last, entry, length) != 0)
        return;
    char *kept = colon ? strndup(list, (size_t)(colon - list)) : NULL;
    if (kept)
        setenv(variable, kept, 1);
    else if (!colon)
        unsetenv(variable);
    free(kept);
}

/* Programs that the tracer starts are to be loaded as they would be without us. */
static void undo_preloading(void)
{
    leave_preload_list();
    if (getenv(WATCHER_VARIABLE))
        drop_last_entry("ASAN_OPTIONS", ASAN_ALLOWANCE, strlen(ASAN_ALLOWANCE));
    Dl_info self;
    const char *slash = dladdr(&library, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (slash)
        drop_last_entry("LD_LIBRARY_PATH", self.dli_fname, (size_t)(slash - self.dli_fname));
}

static void tell_watcher(void)
{
    const char *name = getenv(WATCHER_VARIABLE);
    int fd = name ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof(address.sun_path) - 1);
    memcpy(address.sun_path + 1, name, length);
    sendto(fd, "", 1, MSG_DONTWAIT, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length));
    close(fd);
    unsetenv(WATCHER_VARIABLE);
}

static void activate(void)
{
    undo_preloading();
    tell_watcher();
    void *handle = real_dlopen()("libsymcache.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        fprintf(stderr, "symcache: %s; the tracer runs without it\n", dlerror());
        return;
    }
    library = (struct library){dlsym(handle, "symcache_shared"), dlsym(handle, "symcache_snapshot"),
                               dlsym(handle, "symcache_resolve"), dlsym(handle, "symcache_bpf")};
    __typeof__(symcache_start) *start = dlsym(handle, "symcache_start");
    struct symcache *session = library.shared();
    if (!session)
        return;
    /* Otherwise bpftrace may use one process's handle for another, and for all dead ones. */
    setenv("BPFTRACE_CACHE_USER_SYMBOLS", "0", 1);
    start(session);
    is_active = true;
}

void plugin_activate(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, activate);
}

struct symcache *plugin_session(void)
{
    return is_active ? library.shared() : NULL;
}

void *plugin_find_in_libbcc(const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    static const char *const libraries[] = {"libbcc.so.0", "libbcc_bpf.so.0"};
    for (size_t i = 0; !function && i < sizeof(libraries) / sizeof(*libraries); i++) {
        void *handle = real_dlopen()(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        function = handle ? dlsym(handle, name) : NULL;
    }
    return function;
}

__attribute__((constructor)) static void activate_in_tracer(void)
{
    if (dlsym(RTLD_NEXT, "bcc_symcache_new"))
        plugin_activate();
    else
        dlerror(); /* leave no error for the program to find */
}

/*
 * bcc's Python module looks its functions up in a handle of libbcc, which would pass us by.
 * So it gets the handle of the whole program, in which we come before libbcc.
 */
EXPORTED void *dlopen(const char *path, int flags)
{
    const char *slash = path ? strrchr(path, '/') : NULL;
    if (!path || strncmp(slash ? slash + 1 : path, "libbcc.so", strlen("libbcc.so")) != 0)
        return real_dlopen()(path, flags); /* a tail call: glibc searches the caller's run path */
    if (!real_dlopen()(path, flags | RTLD_GLOBAL))
        return NULL;
    is_python_tool = dlsym(RTLD_DEFAULT, "Py_Initialize") != NULL;
    plugin_activate();
    return real_dlopen()(NULL, RTLD_LAZY);
}
