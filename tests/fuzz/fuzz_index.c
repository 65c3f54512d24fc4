/* An index from a recording: as it is, and with its checksums made right, as a forger would. */
#include "module_fuzz.h"

static void import(struct bytes exported)
{
    struct store *store = open_bare_store();
    struct module *module;
    if (!store_import(store, exported, &module))
        ask_everything(store_improve(store, module));
    store_close(store);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    import((struct bytes){data, size});
    CLEANUP(index_draft_free) struct index_draft draft = {0};
    if (size < sizeof(draft.header))
        return 0;
    memcpy(&draft.header, data, sizeof(draft.header));
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        uint64_t offset = index_offset(&draft.header, i), wanted = draft.header.pieces[i].size;
        if (offset < size)
            buffer_append(&draft.pieces[i], data + offset,
                          wanted < size - offset ? wanted : size - offset);
    }
    struct index index;
    CLEANUP(buffer_free) struct buffer forged = {0};
    if (!index_finish(&draft, &index)) {
        index_append(&index, &forged);
        import((struct bytes){forged.items, forged.count});
    }
    return 0;
}
