/* The public functions that name addresses. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "label.h"
#include "session_state.h"
#include "unwinding.h"

struct query {
    struct symcache *session;
    int pid; /* as the tracer knows it */
    int id;  /* as the history does */
    bool is_id_doubtful;
    uint64_t address;
    unsigned flags;
    struct stack stack; /* the one that the tracer has just read, if it holds the address */
};

/* What the stacks that hold an address say of it. */
struct verdict {
    const struct query *query;
    bool asks_for_place;
    unsigned positions;
    enum {
        NO_STACK,
        ONE_PLACE,
        UNDECIDED
    } state;
    struct place place;
};

static void judge_stack(struct stack stack, void *context)
{
    struct verdict *verdict = context;
    const struct query *query = verdict->query;
    for (size_t i = 0; i < stack.count; i++) {
        if (stack.frames[i] == query->address)
            verdict->positions |= i ? AFTER_CALL : AT_INSTRUCTION;
    }
    if (!verdict->asks_for_place || verdict->state == UNDECIDED)
        return;
    struct places places;
    places_find_for_stack(&query->session->tracker, query->id, query->address, stack,
                          &query->session->suspects, &places);
    bool agrees = places.count == 1 && !places.is_doubtful &&
                  (verdict->state == NO_STACK || place_equals(&verdict->place, places.items));
    verdict->state = agrees ? ONE_PLACE : UNDECIDED;
    if (agrees)
        verdict->place = places.items[0];
}

static struct verdict ask_stacks(const struct query *query, bool asks_for_place)
{
    struct verdict verdict = {.query = query, .asks_for_place = asks_for_place};
    struct keyed_stacks *keyed = &query->session->keyed_stacks;
    if (query->stack.count)
        judge_stack(query->stack, &verdict);
    if (query->stack.count || !table_get(&keyed->by_pid, (uint32_t)query->pid))
        return verdict;
    /* A hot address is in thousands of stacks, and is asked for once for each of them. */
    struct remembered {
        int pid;
        uint64_t address;
        struct verdict verdict;
    } * known;
    uint64_t key = query->address ^ (uint64_t)query->pid << 42;
    if ((known = table_get(&keyed->verdicts, key)) && known->pid == query->pid &&
        known->address == query->address && known->verdict.asks_for_place == asks_for_place)
        return known->verdict;
    if (keyed_stacks_find(keyed, query->pid, query->address, judge_stack, &verdict) && !known &&
        (known = malloc(sizeof(*known)))) {
        *known = (struct remembered){query->pid, query->address, verdict};
        if (!table_put(&keyed->verdicts, key, known))
            free(known);
    }
    return verdict;
}

static enum position position_by_flags(unsigned flags)
{
    if (flags & SYMCACHE_RETURN_ADDRESS)
        return AFTER_CALL;
    return flags & SYMCACHE_STACK_FRAME ? EITHER_POSITION : AT_INSTRUCTION;
}

/* Narrows the places, and the position, by the stacks that the tracer has read. */
static enum position narrow(const struct query *query, struct places *places)
{
    bool is_unsure = places->count > 1 || places->is_doubtful;
    struct verdict verdict = ask_stacks(query, is_unsure);
    for (size_t i = 0; verdict.state == ONE_PLACE && i < places->count; i++) {
        if (place_equals(&places->items[i], &verdict.place)) {
            places->items[0] = places->items[i];
            places->count = 1;
            places->is_doubtful = places->has_more = false;
        }
    }
    if (query->flags & SYMCACHE_RETURN_ADDRESS)
        return AFTER_CALL;
    if (verdict.positions)
        return verdict.positions;
    const struct symcache *session = query->session;
    /* Generated code cannot be searched for a call, and a session at rest has seen no stacks. */
    if (!session->is_started && places->count == 1 && !places->items[0].file)
        return AT_INSTRUCTION;
    /* Stacks in a stack map all pass through symcache_bpf(), so we have seen every caller. */
    bool may_be_caller = !session->has_seen_programs || session->takes_stacks_unseen ||
                         (session->callers && callers_may_hold(session->callers, query->address));
    return may_be_caller ? EITHER_POSITION : AT_INSTRUCTION;
}

static bool is_unsettled(const struct mapped_file *file)
{
    return file && (file->state == FILE_WAITING || file->state == FILE_LOADING);
}

static bool wants_lines(const struct symcache *session)
{
    return session->flags & SYMCACHE_WITH_LINES;
}

/* The first file for which debug information from elsewhere would give a better answer. */
static struct mapped_file *worth_improving(const struct symcache *session,
                                           const struct names *names)
{
    for (size_t i = 0; i < names->count; i++) {
        const struct name *name = &names->items[i];
        struct symcache_line line;
        if (name->module && !name->file->is_improved &&
            (!name->symbol ||
             (wants_lines(session) &&
              !(module_find_lines(name->module, name->instruction, &line, 1) && line.file))))
            return name->file;
    }
    return NULL;
}

/* Does the slow work on a file, with the session's lock let go meanwhile. */
static void prepare_file(struct symcache *session, struct mapped_file *file)
{
    pthread_mutex_unlock(&session->lock);
    if (is_unsettled(file)) {
        session_module_of(session, file);
    } else if (file->module) {
        file->module = store_improve(session->store, file->module);
        file->is_improved = true;
    }
    pthread_mutex_lock(&session->lock);
}

static void clear_names(struct names *names)
{
    names->count = 0;
    names->has_more = names->is_doubtful = false;
}

static void name_places(const struct query *query, const struct places *places,
                        enum position position, struct names *names)
{
    clear_names(names);
    names->has_more = places->has_more;
    names->is_doubtful =
        places->is_doubtful || (query->is_id_doubtful && address_may_recur(query->address));
    for (size_t i = 0; i < places->count; i++)
        names_add_in_place(names, &places->items[i], query->address, position,
                           query->flags & SYMCACHE_LINES_IN_NAME, &query->session->labels);
}

static void find_places(const struct query *query, struct places *places)
{
    struct tracker *tracker = &query->session->tracker;
    if (query->id == SESSION_ANY_PID)
        tracker_sync(tracker);
    else
        tracker_prepare(tracker, query->id);
    places_find(tracker, query->id, query->address, places);
    if (!places->count && tracker_refresh(tracker, query->id))
        places_find(tracker, query->id, query->address, places);
}

/* Returns a file that must be prepared before another try, or NULL if names is final. */
static struct mapped_file *try_naming(const struct query *query, struct places *places,
                                      struct names *names)
{
    for (size_t i = 0; i < places->count; i++) {
        if (is_unsettled(places->items[i].file))
            return places->items[i].file;
    }
    enum position position = position_by_flags(query->flags);
    name_places(query, places, position, names);
    /* Most frames have one name wherever in a stack they are, and need no more work. */
    bool is_plain = names->count == 1 && !names->is_doubtful && !wants_lines(query->session) &&
                    names->items[0].instruction == names->items[0].address;
    if (names->count && !is_plain && position != AT_INSTRUCTION)
        name_places(query, places, narrow(query, places), names);
    return worth_improving(query->session, names);
}

/* Frames without a JIT map are counted on the program, which tells what runtime it is. */
static struct mapped_file *program_of(const struct tracker *tracker, const struct space *space)
{
    while (space->parent)
        space = space->parent;
    return space->count ? files_get(&tracker->files, space->mappings[0].file) : NULL;
}

static void count_frame(struct symcache *session, struct mapped_file *file,
                        enum symcache_outcome outcome)
{
    session->frames[outcome]++;
    if (file)
        file->frames[outcome]++;
}

/* The short way for most frames: one place, inside a symbol. */
static bool resolve_plainly(const struct query *query, const struct places *places,
                            struct symcache_frame *frame)
{
    if (places->count != 1 || places->is_doubtful || query->is_id_doubtful ||
        wants_lines(query->session))
        return false;
    struct mapped_file *file = places->items[0].file;
    struct module *module = file ? file->module : NULL;
    struct module_symbol symbol;
    uint64_t address;
    if (!module || !place_address(places->items, module, &address) ||
        !module_find_symbol(module, address - !!(query->flags & SYMCACHE_RETURN_ADDRESS),
                            &symbol) ||
        !symbol.name || address == symbol.start || address - symbol.start >= symbol.size)
        return false;
    frame->outcome = SYMCACHE_NAMED;
    frame->raw_name = symbol.name;
    frame->name =
        query->flags & SYMCACHE_NO_DEMANGLE ? symbol.name : module_demangle(module, symbol.name);
    frame->offset = address - symbol.start;
    frame->module = file->path;
    frame->module_offset = address;
    frame->build_id = module_build_id(module);
    count_frame(query->session, file, SYMCACHE_NAMED);
    return true;
}

static int resolve_address(const struct query *query, struct symcache_frame *frame)
{
    struct symcache *session = query->session;
    struct places places;
    struct names names;
    clear_names(&names);
    find_places(query, &places);
    if (resolve_plainly(query, &places, frame))
        return 0;
    for (struct mapped_file *file; (file = try_naming(query, &places, &names));) {
        prepare_file(session, file);
        find_places(query, &places);
    }
    int error = label_candidates(&names, query->flags, &session->labels, frame);
    struct mapped_file *file = error || !names.count ? NULL : names.items[0].file;
    if (frame->outcome == SYMCACHE_NO_JIT_MAP && places.count)
        file = program_of(&session->tracker, places.items[0].space);
    count_frame(session, file, frame->outcome);
    return error;
}

static int resolve_in_file(struct symcache *session, const struct place *place, bool is_offset,
                           unsigned flags, struct symcache_frame *frame)
{
    struct names names;
    enum position position = position_by_flags(flags);
    bool with_lines = flags & SYMCACHE_LINES_IN_NAME;
    if (is_unsettled(place->file))
        prepare_file(session, place->file);
    for (;; prepare_file(session, place->file)) {
        clear_names(&names);
        if (is_offset)
            names_add_in_place(&names, place, 0, position, with_lines, &session->labels);
        else
            names_add_in_module(&names, place->file, place->offset, position, with_lines);
        if (!worth_improving(session, &names))
            break;
    }
    int error = label_candidates(&names, flags, &session->labels, frame);
    count_frame(session, place->file, frame->outcome);
    return error;
}

/* Always gives a name, or the tracer would print the unwinder's tag as an address. */
static int resolve_unwound(const struct query *outer, const struct unwound_frame *unwound,
                           struct symcache_frame *frame)
{
    struct query query = *outer;
    query.address = unwound->address;
    query.stack.count = 0;
    query.flags &= ~(SYMCACHE_STACK_FRAME | SYMCACHE_RETURN_ADDRESS);
    query.flags |= unwound->is_return_address ? SYMCACHE_RETURN_ADDRESS : 0;
    char text[48];
    if (unwound->kind == UNWOUND_FILE && unwound->file) {
        struct place place = {.file = unwound->file, .offset = unwound->offset};
        return resolve_in_file(query.session, &place, true, query.flags, frame);
    }
    if (unwound->kind != UNWOUND_TRUNCATED && unwound->address) {
        if (!resolve_address(&query, frame))
            return 0;
        snprintf(text, sizeof(text), "[0x%" PRIx64 "]", unwound->address);
    } else {
        bool is_truncated = unwound->kind == UNWOUND_TRUNCATED;
        frame->outcome = is_truncated ? SYMCACHE_TRUNCATED : SYMCACHE_FILE_GONE;
        count_frame(query.session, NULL, frame->outcome);
        if (is_truncated)
            snprintf(text, sizeof(text), "[truncated]");
        else
            snprintf(text, sizeof(text), "[unknown+0x%" PRIx64 "]", unwound->offset);
    }
    frame->name = frame->raw_name = pool_intern(&query.session->labels, text, strlen(text));
    return frame->name ? 0 : -ENOMEM;
}

static int resolve_by_history(const struct query *query, struct symcache_frame *frame)
{
    struct keyed_stacks *keyed = &query->session->keyed_stacks;
    LOCK_SCOPE(&query->session->lock);
    if (!keyed->by_pid.count)
        return resolve_address(query, frame);
    keyed_stacks_expire(keyed);
    int error = resolve_address(query, frame);
    keyed_stacks_take(keyed, query->pid);
    return error;
}

/* The unwinder knows a plain address by its number alone, and it may be another process's. */
static bool is_contradicted(const struct query *query, const struct unwound_frame *unwound)
{
    if (unwound->kind != UNWOUND_FILE || !unwound->file || unwound->address != query->address)
        return false;
    LOCK_SCOPE(&query->session->lock);
    struct places places;
    tracker_sync(&query->session->tracker);
    places_find(&query->session->tracker, query->id, query->address, &places);
    for (size_t i = 0; i < places.count; i++) {
        const struct mapped_file *file = places.items[i].file;
        if (file && file->inode == unwound->file->inode)
            return false;
    }
    return places.count && !places.is_doubtful && !places.has_more;
}

static int resolve_with_unwinder(const struct query *query, struct unwinding *unwinding,
                                 struct symcache_frame *frame)
{
    AUTO_FREE struct unwound_frame *unwound = malloc(UNWOUND_MAX_FRAMES * sizeof(*unwound));
    if (!unwound)
        return -ENOMEM;
    size_t count = unwinding_decode(unwinding, query->address, unwound, UNWOUND_MAX_FRAMES);
    if (!count || (count == 1 && is_contradicted(query, unwound)))
        return resolve_by_history(query, frame);
    LOCK_SCOPE(&query->session->lock);
    if (count == 1)
        return resolve_unwound(query, unwound, frame);
    AUTO_FREE struct symcache_frame *frames = calloc(count, sizeof(*frames));
    int error = frames ? 0 : -ENOMEM;
    for (size_t i = 0; i < count && !error; i++)
        error = resolve_unwound(query, &unwound[i], &frames[i]);
    return error ? error : label_several(frames, count, &query->session->labels, frame);
}

static int finish_frame(struct symcache *session, unsigned flags, struct symcache_frame *frame)
{
    if (!(flags & SYMCACHE_NO_SEMICOLON) || !label_has_semicolon(frame))
        return 0;
    LOCK_SCOPE(&session->lock);
    return label_replace_semicolons(&session->labels, frame);
}

static bool begin_frame(const struct symcache *session, struct symcache_frame *frame,
                        unsigned *flags)
{
    if (!session_is_usable(session) || !frame || frame->size < sizeof(*frame))
        return false;
    *frame = (struct symcache_frame){.size = frame->size, .outcome = SYMCACHE_NO_MAPPING};
    if (!wants_lines(session))
        *flags &= ~SYMCACHE_LINES_IN_NAME;
    return true;
}

int symcache_resolve(struct symcache *session, int pid, uint64_t address, unsigned flags,
                     struct symcache_frame *frame)
{
    if (!begin_frame(session, frame, &flags))
        return -EINVAL;
    struct query query = {session, pid, pid, false, address, flags, {0}};
    recent_stacks_take(address, &query.stack);
    if (session->pidns)
        query.id = session_local_id(session, pid, &query.is_id_doubtful);
    struct unwinding *unwinding = session->unwinding;
    int error = unwinding ? resolve_with_unwinder(&query, unwinding, frame)
                          : resolve_by_history(&query, frame);
    return error ? error : finish_frame(session, flags, frame);
}

static int load_file(struct symcache *session, const char *path, struct module **module)
{
    AUTO_CLOSE int fd = file_open(OWN_ROOT, path);
    if (fd < 0)
        return fd;
    AUTO_FREE char *real_path = realpath(path, NULL);
    struct object_source source = {fd, OWN_ROOT, real_path ? real_path : path};
    unsigned parts = MODULE_SYMBOLS | (wants_lines(session) ? MODULE_LINES : 0);
    return store_load(session->store, &source, parts, module);
}

/* Called with the lock held, which it may let go meanwhile. */
static int file_at_path(struct symcache *session, const char *path, struct mapped_file **file)
{
    uintptr_t key = (uintptr_t)pool_intern(&session->labels, path, strlen(path));
    if ((*file = table_get(&session->files_by_path, key)))
        return 0;
    struct module *module = NULL;
    pthread_mutex_unlock(&session->lock);
    int error = key ? load_file(session, path, &module) : -ENOMEM;
    pthread_mutex_lock(&session->lock);
    if (error)
        return error;
    *file = files_add(&session->tracker.files, path);
    if (!*file || !table_put(&session->files_by_path, key, *file))
        return -ENOMEM;
    (*file)->module = module;
    (*file)->state = FILE_READY;
    return 0;
}

int session_check_file(struct symcache *session, const char *path)
{
    LOCK_SCOPE(&session->lock);
    struct mapped_file *file;
    return file_at_path(session, path, &file);
}

int symcache_resolve_file(struct symcache *session, const char *path, uint64_t address,
                          unsigned flags, struct symcache_frame *frame)
{
    if (!path || !begin_frame(session, frame, &flags))
        return -EINVAL;
    struct place place = {.offset = address};
    pthread_mutex_lock(&session->lock);
    int error = file_at_path(session, path, &place.file);
    if (!error)
        error = resolve_in_file(session, &place, false, flags, frame);
    pthread_mutex_unlock(&session->lock);
    return error ? error : finish_frame(session, flags, frame);
}

void symcache_note_stack(struct symcache *session, const uint64_t *frames, size_t count)
{
    if (session && frames)
        recent_stacks_note(frames, count);
    else if (session)
        recent_stacks_forget();
}

int symcache_lines(struct symcache *session, const struct symcache_frame *frame,
                   struct symcache_line *lines, size_t capacity)
{
    if (!session_is_usable(session) || !frame || !lines || !wants_lines(session))
        return -EINVAL;
    struct module *module = (struct module *)frame->cookie[0];
    size_t count =
        module ? module_find_lines(module, (uintptr_t)frame->cookie[1], lines, capacity) : 0;
    for (size_t i = 0; i < count; i++)
        lines[i].function =
            lines[i].function ? module_demangle(module, lines[i].function) : "[unknown]";
    return (int)count;
}

bool session_has_code_at(struct symcache *session, int id, uint64_t address, bool is_caller)
{
    LOCK_SCOPE(&session->lock);
    struct places places;
    tracker_sync(&session->tracker);
    places_find(&session->tracker, id, address, &places);
    for (size_t i = 0; i < places.count; i++) {
        if (place_explains(&places.items[i], is_caller))
            return true;
    }
    return places.has_more;
}
