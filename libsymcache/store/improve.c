/* Better modules for files that we may no longer have. */
#include <errno.h>

#include "base/log.h"
#include "base/text.h"
#include "object/debuginfod.h"
#include "store/private.h"

static struct elf_file *download(struct store *store, const struct module *module,
                                 const struct build_id *id, enum download_kind kind)
{
    struct elf_file *file = NULL;
    if (!store->servers_stalled &&
        download_by_build_id(id, kind, text_basename(module->path), &file) == -ETIME) {
        log_message("debuginfod: timed out on %s; not asking again in this run",
                    text_basename(module->path));
        store->servers_stalled = true;
    }
    return file;
}

static struct elf_file *find_debug_file(struct store *store, const struct module *module)
{
    const struct debug_reference *reference = &module->entry.index.header.debug;
    AUTO_ELF struct elf_file *debug = debugfile_find(reference, NULL, store->debug_path);
    if (debug)
        return TAKE_POINTER(debug);
    debug = download(store, module, &reference->build_id, DOWNLOAD_DEBUG_FILE);
    return debug && debugfile_matches(debug, reference) ? TAKE_POINTER(debug) : NULL;
}

static struct elf_file *find_dwz(struct store *store, const struct module *module,
                                 struct elf_file *dwarf)
{
    struct build_id id;
    if (!dwarf || !debugfile_dwz_link(dwarf, &id))
        return NULL;
    struct elf_file *dwz = debugfile_find_dwz(dwarf, NULL, store->debug_path);
    return dwz ? dwz : download(store, module, &id, DOWNLOAD_DEBUG_FILE);
}

static struct module *with_debug_file(struct store *store, struct module *module)
{
    const struct index *old = &module->entry.index;
    CLEANUP(index_inputs_close)
    struct index_inputs inputs = {.debug = find_debug_file(store, module), .path = module->path};
    if (!inputs.debug)
        return NULL;
    unsigned parts = old->header.parts;
    if (parts & MODULE_LINES)
        inputs.dwz = find_dwz(store, module, index_inputs_dwarf(&inputs));
    char key[CACHE_NAME_SIZE];
    store_key(&inputs, module->key, key);
    struct module *better = store_find(store, key, module->path, &parts);
    if (better && better->entry.index.header.file_hash == old->header.file_hash &&
        module_is_intact(better))
        return better;
    CLEANUP(index_draft_free) struct index_draft draft = {0};
    if (!module_is_intact(module) || index_build_improved(old, &inputs, &draft) ||
        store_add(store, &draft, key, module->is_lasting && key[0], module->path, &better))
        return NULL;
    return better;
}

/* Only from the file that the module was made of. */
static struct module *reloaded(struct store *store, const struct module *module,
                               const struct elf_file *elf)
{
    const struct index_header *header = &module->entry.index.header;
    struct module *fresh;
    if (!elf || elf->headers_hash != header->file_hash ||
        !build_id_equal(&elf->build_id, &header->debug.build_id) ||
        store_load(store, &(struct object_source){elf->fd, OWN_ROOT, module->path}, header->parts,
                   &fresh))
        return NULL;
    return fresh;
}

/* Damage that left the entry's time alone shows only at first use, long after the load. */
static struct module *repaired(struct store *store, struct module *module)
{
    CLEANUP(index_inputs_close) struct index_inputs inputs = {0};
    char key[CACHE_NAME_SIZE];
    struct module *fresh = NULL;
    if (!elf_file_open_path(OWN_ROOT, module->path, &inputs.elf) &&
        (inputs.elf->build_id.size || (store_key(&inputs, NULL, key) && !strcmp(key, module->key))))
        fresh = reloaded(store, module, inputs.elf);
    if (!fresh)
        log_message("the cache entry of %s is damaged; the next run rebuilds it", module->path);
    return fresh;
}

static bool could_gain(const struct index_header *header)
{
    return !(header->flags & INDEX_HAS_DEBUG_FILE) &&
           (!(header->flags & INDEX_HAS_SYMTAB) ||
            (header->parts & MODULE_LINES && !(header->flags & INDEX_HAS_DWARF)));
}

static struct module *improve(struct store *store, struct module *module)
{
    struct module *better = module->damaged ? repaired(store, module) : NULL;
    if (better)
        module = better;
    const struct index_header *header = &module->entry.index.header;
    if (could_gain(header) && (better = with_debug_file(store, module)))
        return better;
    if (!(header->flags & INDEX_IS_LIGHT))
        return module;
    /* The program itself has its exported names, and Go's. */
    AUTO_ELF struct elf_file *program =
        download(store, module, &header->debug.build_id, DOWNLOAD_PROGRAM);
    better = reloaded(store, module, program);
    return better ? better : module;
}

struct module *store_improve(struct store *store, struct module *module)
{
    struct module *known = module->improved;
    if (known)
        return known;
    LOCK_SCOPE(&store->improve_lock);
    if (!module->improved) {
        struct module *better = improve(store, module);
        if (!better->improved)
            better->improved = better;
        module->improved = better;
    }
    return module->improved;
}
