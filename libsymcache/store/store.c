/* The modules of a store: each distinct index once, in the cache or else in memory. */
#include <errno.h>
#include <fcntl.h>
#include <xxhash.h>

#include "base/log.h"
#include "store/private.h"

/* Files without a name get half, so that a flood of memfds cannot crowd out the others. */
#define MAX_BYTES_IN_MEMORY (4ULL << 30)
#define WRITTEN_LATER_SIZE (1 << 20)

struct keyed_module {
    struct module *module;
    char key[];
};

int store_open(const struct store_options *options, struct store **result)
{
    struct store *store = calloc(1, sizeof(*store));
    if (!store)
        return -ENOMEM;
    pthread_mutex_init(&store->lock, NULL);
    pthread_mutex_init(&store->improve_lock, NULL);
    const char *debug_path = options ? options->debug_path : NULL;
    if (!debug_path)
        debug_path = secure_getenv("SYMCACHE_DEBUG_PATH");
    if (asprintf(&store->debug_path, "%s:" DEFAULT_DEBUG_DIRECTORY, debug_path ? debug_path : "") <
        0)
        store->debug_path = NULL;
    if (!store->debug_path || cache_init(&store->cache, options ? options->directory : NULL)) {
        store_close(store);
        return -ENOMEM;
    }
    *result = store;
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    writer_wait();
    for (struct module *module; (module = store->newest);) {
        store->newest = module->older;
        module_free(module);
    }
    table_for_each (slot, &store->by_key)
        free(slot->value);
    table_free(&store->by_key);
    table_free(&store->by_content);
    pthread_mutex_destroy(&store->lock);
    pthread_mutex_destroy(&store->improve_lock);
    cache_free(&store->cache);
    free(store->debug_path);
    free(store);
}

static uint64_t hash_of(const char *key)
{
    return XXH3_64bits(key, strlen(key));
}

/* The caller holds the lock. If memory runs out, the next load only takes longer. */
static void remember_key(struct store *store, const char *key, struct module *module)
{
    struct keyed_module *keyed = key[0] ? malloc(sizeof(*keyed) + strlen(key) + 1) : NULL;
    if (!keyed)
        return;
    keyed->module = module;
    memcpy(keyed->key, key, strlen(key) + 1);
    void *old = table_get(&store->by_key, hash_of(key));
    free(table_put(&store->by_key, hash_of(key), keyed) ? old : keyed);
}

static struct module *loaded_by_key(struct store *store, const char *key)
{
    LOCK_SCOPE(&store->lock);
    struct keyed_module *keyed = table_get(&store->by_key, hash_of(key));
    return keyed && !strcmp(keyed->key, key) && !keyed->module->damaged ? keyed->module : NULL;
}

static bool holds_same(const struct module *module, const struct entry *entry)
{
    if (module->damaged)
        return false;
    /* While we map an entry, no other file can get its inode. */
    if (module->entry.mapping && module->entry.inode == entry->inode)
        return true;
    return entry->is_verified && index_same_content(&module->entry.index, &entry->index);
}

static int adopt(struct store *store, struct entry *entry, const char *key, bool is_lasting,
                 const char *path, struct module **result)
{
    LOCK_SCOPE(&store->lock);
    uint64_t hash = index_content_hash(&entry->index.header);
    struct module *module = table_get(&store->by_content, hash);
    if (!module || !holds_same(module, entry)) {
        uint64_t size = entry->mapping ? 0 : index_offset(&entry->index.header, PIECE_COUNT);
        if (size && store->bytes_in_memory + size > MAX_BYTES_IN_MEMORY / (is_lasting ? 1 : 2))
            return -EFBIG;
        if (!(module = module_new(store, entry, key, path)))
            return -ENOMEM;
        store->bytes_in_memory += size;
        module->is_lasting = is_lasting;
        module->older = store->newest;
        store->newest = module;
        table_put(&store->by_content, hash, module);
    }
    remember_key(store, key, module);
    *result = module;
    return 0;
}

static bool has_parts(const struct index *index, unsigned *parts)
{
    bool has_all = !(*parts & ~index->header.parts);
    *parts |= index->header.parts; /* so that its replacement serves the other users too */
    return has_all;
}

struct module *store_find(struct store *store, const char *key, const char *path, unsigned *parts)
{
    struct module *module = key[0] ? loaded_by_key(store, key) : NULL;
    if (!key[0] || (module && has_parts(&module->entry.index, parts)))
        return module;
    CLEANUP(entry_free) struct entry entry = {0};
    if (cache_find(&store->cache, key, &entry) || !has_parts(&entry.index, parts) ||
        adopt(store, &entry, key, true, path, &module))
        return NULL;
    return module;
}

int store_write(struct store *store, const char *key, const struct index *index,
                struct entry *entry)
{
    int error = cache_add(&store->cache, key, index, entry);
    if (error)
        store->cache_error = error;
    if (error && error != -ENOENT) /* removed under us; the next write makes it anew */
        log_once("cannot use the cache %s: %s; working in memory", store->cache.directory,
                 cache_strerror(error));
    return error;
}

static void take_pieces(struct index_draft *draft, struct entry *entry)
{
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        struct buffer *piece = &draft->pieces[i];
        void *trimmed = piece->count ? realloc(piece->items, piece->count) : NULL;
        entry->index.pieces[i].data = entry->blocks[i] = trimmed ? trimmed : piece->items;
        *piece = (struct buffer){0};
    }
}

static bool has_content(struct store *store, const struct index *index)
{
    LOCK_SCOPE(&store->lock);
    return table_get(&store->by_content, index_content_hash(&index->header));
}

static _Thread_local bool is_in_background;

void store_enter_background(void)
{
    is_in_background = true;
}

int store_add(struct store *store, struct index_draft *draft, const char *key, bool is_lasting,
              const char *path, struct module **module)
{
    struct index index;
    int error = index_finish(draft, &index);
    if (error)
        return error;
    is_lasting &= store->cache.directory != NULL;
    bool is_written_later = is_lasting && !is_in_background && !has_content(store, &index) &&
                            index_offset(&index.header, PIECE_COUNT) >= WRITTEN_LATER_SIZE;
    CLEANUP(entry_free) struct entry entry = {0};
    if (!is_lasting || is_written_later || store_write(store, key, &index, &entry)) {
        entry = (struct entry){.index = index, .is_verified = true};
        take_pieces(draft, &entry);
    }
    error = adopt(store, &entry, key, is_lasting, path, module);
    /* If the entry is still ours, another thread made the module meanwhile, and writes it. */
    if (!error && is_written_later && !entry.is_verified)
        writer_submit(*module, key);
    return error;
}

const char *store_check_directory(const char *directory, char *path, size_t size)
{
    CLEANUP(cache_free) struct cache cache;
    int error = cache_init(&cache, directory);
    snprintf(path, size, "%s", cache.directory ? cache.directory : "");
    if (error || !cache.directory)
        return error ? strerror(-error) : "neither SYMCACHE_DIR nor HOME is set";
    AUTO_CLOSE int folder = cache_open_folder(&cache, false);
    if (folder < 0 && folder != -ENOENT)
        return cache_strerror(folder);
    /* What is missing would be made in the nearest directory that exists. */
    for (char *slash; faccessat(AT_FDCWD, cache.directory, W_OK | X_OK, AT_EACCESS);) {
        if (errno != ENOENT || !(slash = strrchr(cache.directory, '/')))
            return strerror(errno);
        slash[slash == cache.directory] = '\0';
    }
    return NULL;
}

int store_cache_error(const struct store *store)
{
    writer_wait();
    return store->cache_error;
}
