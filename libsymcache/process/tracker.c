#include "process/tracker.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "process/cgroup.h"
#include "process/jit.h"
#include "process/procfs.h"

enum {
    RELATIVE_LIMIT = 4,
    LOOK_LIMIT = 1 << 16,
    /* Reading one process's mappings again takes at most one part in this many of the time. */
    LOOK_COST_FACTOR = 50,
    ANCESTOR_LIMIT = 256,
};

struct look {
    uint64_t stale_after_ns;
    uint64_t retry_after_ns;
};

struct jit_announcement {
    const struct observer *observer;
    int pid;
};

static void announce_symbol(const struct jit_symbol *symbol, void *context)
{
    const struct jit_announcement *to = context;
    to->observer->jit_symbol(to->pid, symbol, to->observer->context);
}

static void announce_jit_of(struct tracker *tracker, struct space *space)
{
    struct jit_announcement to = {&tracker->observer, space->pid};
    if (space->jit && tracker->observer.jit_symbol)
        space->jit_reported = jit_visit(space->jit, space->jit_reported, announce_symbol, &to);
}

void tracker_announce_jit(struct tracker *tracker)
{
    table_for_each (slot, &tracker->history.claims) {
        const struct claim *claim = slot->value;
        if (!claim->space->has_ended && claim->id == claim->space->pid)
            announce_jit_of(tracker, claim->space);
    }
}

void tracker_announce_files(struct tracker *tracker)
{
    const struct observer *observer = &tracker->observer;
    while (observer->file_added && tracker->files_announced < tracker->files.by_number.count)
        observer->file_added(tracker->files.by_number.items[tracker->files_announced++],
                             observer->context);
}

static void space_ended(struct space *space, void *context)
{
    struct tracker *tracker = context;
    if (space->jit)
        jit_finish(space->jit);
    announce_jit_of(tracker, space);
    for (uint32_t i = 0; tracker->file_released && i < space->count; i++) {
        struct mapped_file *file = files_get(&tracker->files, space->mappings[i].file);
        if (file && file->state == FILE_WAITING)
            tracker->file_released(file, tracker->context);
    }
}

static void space_forgotten(struct space *space, void *context)
{
    (void)context;
    if (space->jit)
        jit_drop(space->jit);
}

int tracker_init(struct tracker *tracker, bool is_live)
{
    *tracker =
        (struct tracker){.jits = jit_watch_new(), .reads_procfs = is_live && procfs_is_ours()};
    history_init(&tracker->history, HISTORY_MEMORY_LIMIT,
                 (struct history_hooks){space_ended, space_forgotten, tracker});
    return tracker->jits ? 0 : -ENOMEM;
}

static void forget_looks(struct tracker *tracker)
{
    table_for_each (slot, &tracker->looks)
        free(slot->value);
    table_free(&tracker->looks);
}

void tracker_free(struct tracker *tracker)
{
    sideband_close(tracker->sideband);
    free(tracker->cgroup_path);
    history_free(&tracker->history);
    jit_watch_free(tracker->jits);
    atlas_free(&tracker->atlas);
    files_free(&tracker->files);
    forget_looks(tracker);
}

static void apply_fork(struct tracker *tracker, const struct event *event)
{
    struct space *parent = history_current(&tracker->history, event->other);
    uint32_t inherited = parent ? parent->jit_inherited : 0;
    if (parent && parent->count) { /* else the child refers to its grandparent */
        announce_jit_of(tracker, parent);
        inherited = parent->jit ? (uint32_t)jit_count(parent->jit) : 0;
    }
    history_apply(&tracker->history, event);
    struct space *child = history_current(&tracker->history, event->pid);
    if (child)
        child->jit_inherited = inherited;
}

void tracker_apply(struct tracker *tracker, const struct event *event)
{
    if (event->kind == EVENT_FORK)
        apply_fork(tracker, event);
    else
        history_apply(&tracker->history, event);
    tracker->revision++;
    if (tracker->keeps_atlas && event->kind == EVENT_MAP)
        atlas_add(&tracker->atlas, event->pid, &event->mapping);
    if (tracker->observer.event) {
        tracker_announce_files(tracker);
        tracker->observer.event(event, tracker->observer.context);
    }
}

static void apply(struct tracker *tracker, enum event_kind kind, int pid, int other)
{
    tracker_apply(tracker, &(struct event){.kind = kind, .pid = pid, .other = other});
}

/* The ancestors of a process, which may share its root and outlive it. */
static size_t find_relatives(const struct tracker *tracker, const struct space *space,
                             int relatives[RELATIVE_LIMIT])
{
    size_t count = 0;
    while (space && space->parent_pid && count < RELATIVE_LIMIT) {
        relatives[count++] = space->parent_pid;
        const struct claim *claim = history_claims(&tracker->history, space->parent_pid);
        space = claim ? claim->space : NULL;
    }
    return count;
}

static void follow_generated_code(struct tracker *tracker, struct space *space,
                                  const struct region *region)
{
    bool is_dump = !fnmatch("jit-*.dump", text_basename(region->path), 0);
    /* Runtimes that map their code twice, to write and to run it, do so through a memfd. */
    bool may_be_generated = region_is_anonymous(region) || !strncmp(region->path, "/memfd:", 7);
    if (!space->jit && (is_dump || may_be_generated) && tracker->reads_procfs)
        space->jit = jit_follow(tracker->jits, space->pid, space->started_ns);
    if (space->jit && is_dump)
        jit_add_dump(space->jit, region->path);
}

static struct mapping mapping_of(const struct region *region, uint32_t file)
{
    uint64_t units = (region->end - region->start) / MAPPING_UNIT;
    return (struct mapping){
        .start = region->start,
        .units = units < UINT32_MAX ? (uint32_t)units : UINT32_MAX,
        .offset_units = file == ANONYMOUS_FILE ? 0 : (uint32_t)(region->offset / MAPPING_UNIT),
        .file = file,
        .is_moved = region->is_moved};
}

static void add_region(struct tracker *tracker, const struct region *region)
{
    struct space *space = history_current(&tracker->history, region->pid);
    uint32_t number = ANONYMOUS_FILE;
    if (!region_is_anonymous(region) && region->offset / MAPPING_UNIT <= UINT32_MAX) {
        int relatives[RELATIVE_LIMIT];
        size_t count = find_relatives(tracker, space, relatives);
        const struct mapped_file *file = files_of_region(&tracker->files, region, relatives, count);
        number = file ? file->number : ANONYMOUS_FILE;
    }
    struct event event = {
        .kind = EVENT_MAP, .pid = region->pid, .mapping = mapping_of(region, number)};
    if (!space || !space_has(space, &event.mapping))
        tracker_apply(tracker, &event);
    if ((space = history_current(&tracker->history, region->pid)))
        follow_generated_code(tracker, space, region);
}

static void add_found_region(const struct region *region, void *context)
{
    struct tracker *tracker = context;
    const struct space *space = history_current(&tracker->history, region->pid);
    if (!space || space->pid != region->pid)
        apply(tracker, EVENT_FOUND, region->pid, 0);
    add_region(tracker, region);
}

struct snapshot {
    struct tracker *tracker;
    int pid;
};

static void add_found_thread(int tid, void *context)
{
    const struct snapshot *snapshot = context;
    const struct history *history = &snapshot->tracker->history;
    if (history_current(history, tid) != history_current(history, snapshot->pid))
        apply(snapshot->tracker, EVENT_THREAD, snapshot->pid, tid);
}

static struct space *take_snapshot(struct tracker *tracker, int pid)
{
    if (!tracker->reads_procfs || procfs_each_region(pid, add_found_region, tracker))
        return NULL;
    procfs_each_thread(pid, add_found_thread, &(struct snapshot){tracker, pid});
    return history_current(&tracker->history, pid);
}

static bool descends_from(int pid, int ancestor)
{
    struct task_status status;
    for (int depth = 0; pid != ancestor; depth++, pid = status.parent) {
        if (depth == ANCESTOR_LIMIT || procfs_status(pid, &status))
            return false;
    }
    return true;
}

static bool is_recorded(const struct tracker *tracker, int id)
{
    const struct space *space = history_current(&tracker->history, id);
    return space && space->is_recorded;
}

static void adopt(int pid, void *context)
{
    struct tracker *tracker = context;
    if (tracker->scope_pid && !is_recorded(tracker, pid) && !descends_from(pid, tracker->scope_pid))
        return;
    struct space *space = take_snapshot(tracker, pid);
    if (space) {
        space->is_recorded = tracker->sideband != NULL;
        space->was_found = true;
    }
}

static int scan(struct tracker *tracker)
{
    if (tracker->scope_cgroup)
        return cgroup_each_member(tracker->scope_cgroup, adopt, tracker);
    procfs_each_process(adopt, tracker);
    return 0;
}

/* After a gap: reads all again, and ends the processes whose exit we missed. */
static void rescan(struct tracker *tracker)
{
    ARRAY(int) pids = {0};
    table_for_each (slot, &tracker->history.claims) {
        const struct claim *claim = slot->value;
        claim->space->was_found = false;
        if (!claim->space->has_ended && claim->id == claim->space->pid)
            (void)array_push(&pids, claim->id);
    }
    scan(tracker);
    for (size_t i = 0; i < pids.count; i++) {
        const struct space *space = history_current(&tracker->history, pids.items[i]);
        if (space && !space->was_found && !take_snapshot(tracker, pids.items[i]))
            apply(tracker, EVENT_EXIT, pids.items[i], 0);
    }
    free(pids.items);
    apply(tracker, EVENT_GAP_END, 0, 0);
}

static void note_file_mapping(const struct mapping *mapping, const struct space *owner,
                              void *context)
{
    (void)owner;
    *(bool *)context |= mapping->file != ANONYMOUS_FILE && !mapping->is_moved;
}

struct moved_search {
    struct tracker *tracker;
    const struct region *anonymous;
    bool is_found;
};

static void add_if_moved(const struct region *region, void *context)
{
    struct moved_search *search = context;
    if (region->is_moved && region->start <= search->anonymous->start &&
        region->end >= search->anonymous->end) {
        search->is_found = true;
        add_region(search->tracker, region);
    }
}

/* Anonymous code where a file's was is either a copy of it, or new code after a dlclose. */
static bool add_moved_code(struct tracker *tracker, const struct region *region)
{
    const struct space *space = history_current(&tracker->history, region->pid);
    if (!space || !tracker->reads_procfs || !region_is_anonymous(region))
        return false;
    struct mapping anonymous = mapping_of(region, ANONYMOUS_FILE);
    bool covers_file = false;
    if (!space_has(space, &anonymous))
        space_find(space, region->start, note_file_mapping, &covers_file);
    struct moved_search search = {tracker, region, false};
    if (covers_file)
        procfs_each_region(region->pid, add_if_moved, &search);
    return search.is_found;
}

static void take_birth(struct tracker *tracker, const struct sideband_record *record)
{
    const struct space *before = history_current(
        &tracker->history, record->kind == EVENT_FORK ? record->other : record->pid);
    bool inherits_jit = record->kind == EVENT_FORK && before && before->jit;
    int parent_pid = record->kind == EVENT_FORK ? record->other : before ? before->parent_pid : 0;
    apply(tracker, record->kind, record->pid, record->other);

    struct space *space = history_current(&tracker->history, record->pid);
    if (!space)
        return;
    space->is_recorded = true;
    space->parent_pid = parent_pid;
    space->started_ns = record->region.mapped_ns;
    if (inherits_jit)
        space->jit = jit_follow(tracker->jits, space->pid, space->started_ns);
}

static bool is_birth(const struct sideband_record *record)
{
    return record->kind == EVENT_FORK || record->kind == EVENT_EXEC;
}

/* For the record of a process that is not recorded so far. */
static bool enters_scope(const struct tracker *tracker, const struct sideband_record *record,
                         int actor)
{
    /* A setuid exec reports an exit first, so an exec may follow the end of its space. */
    const struct claim *last = history_claims(&tracker->history, actor);
    if (record->kind == EVENT_EXEC && last && last->space->is_recorded)
        return true;
    if (tracker->cgroup_path)
        return is_birth(record) && cgroup_may_hold(tracker->cgroup_path, record->pid);
    return !tracker->scope_pid;
}

static void take_record(const struct sideband_record *record, void *context)
{
    struct tracker *tracker = context;
    if (record->kind == EVENT_GAP) {
        tracker->needs_rescan = true;
        apply(tracker, EVENT_GAP, 0, 0);
        return;
    }
    if (record->pid <= 0) /* outside our pid namespace */
        return;

    int actor = record->kind == EVENT_FORK ? record->other : record->pid;
    if (!is_recorded(tracker, actor) && record->kind != EVENT_EXIT) {
        if (!enters_scope(tracker, record, actor)) {
            /* A later snapshot shows only the last of this pid's programs. */
            if (is_birth(record))
                history_note_unseen(&tracker->history, record->pid);
            return;
        }
        if (record->kind != EVENT_EXEC) /* it has just joined the cgroup or the namespace */
            adopt(actor > 0 ? actor : record->pid, tracker);
    }

    if (is_birth(record))
        take_birth(tracker, record);
    else if (record->kind == EVENT_MAP && !add_moved_code(tracker, &record->region))
        add_region(tracker, &record->region);
    else if (record->kind != EVENT_MAP && history_current(&tracker->history, record->pid))
        apply(tracker, record->kind, record->pid, record->other);
}

void tracker_sync(struct tracker *tracker)
{
    if (!tracker->sideband || !sideband_has_records(tracker->sideband))
        return;
    sideband_drain(tracker->sideband, take_record, tracker);
    if (tracker->needs_rescan)
        rescan(tracker);
    tracker->needs_rescan = false;
}

int tracker_start(struct tracker *tracker, int pid, const char *cgroup)
{
    struct task_status status = {0};
    if (pid && procfs_status(pid, &status)) {
        log_message("cannot record process %d: there is no such process", pid);
        return -ESRCH;
    }
    if (cgroup && !(tracker->cgroup_path = cgroup_path_of(cgroup))) {
        log_message("cannot record the cgroup %s: %s", cgroup, strerror(errno));
        return -errno;
    }
    tracker->scope_pid = status.pid;
    tracker->scope_cgroup = cgroup;
    if (!tracker->reads_procfs)
        log_once("/proc is missing or belongs to another pid namespace, so processes that "
                 "already run get no names; mount a /proc of this one");
    int error = sideband_open(&tracker->sideband);
    if (error)
        log_once("cannot follow processes by perf events (%s); working from snapshots, which "
                 "miss short-lived processes. This needs root or CAP_PERFMON",
                 strerror(-error));
    return scan(tracker);
}

static struct look *look_at(struct tracker *tracker, int id)
{
    struct look *look = table_get(&tracker->looks, (uint32_t)id);
    if (look)
        return look;
    if (tracker->looks.count >= LOOK_LIMIT)
        forget_looks(tracker);
    look = calloc(1, sizeof(*look));
    if (look && table_put(&tracker->looks, (uint32_t)id, look))
        return look;
    free(look);
    return NULL;
}

/* Takes a snapshot if the time has come, and then sets the next time. */
static bool look_if_due(struct tracker *tracker, int id, uint64_t *due_ns, uint64_t least_pause_ns)
{
    if (clock_ns(CLOCK_MONOTONIC_COARSE) < *due_ns)
        return false;
    uint64_t began = now_ns(), work_began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct task_status status;
    if (!procfs_status(id, &status))
        take_snapshot(tracker, status.pid);
    uint64_t pause = (clock_ns(CLOCK_THREAD_CPUTIME_ID) - work_began) * LOOK_COST_FACTOR;
    *due_ns = began + (pause > least_pause_ns ? pause : least_pause_ns);
    return true;
}

void tracker_prepare(struct tracker *tracker, int id)
{
    tracker_sync(tracker);
    bool sees_all = tracker->sideband && !tracker->scope_pid && !tracker->scope_cgroup;
    if (!tracker->reads_procfs || (sees_all && history_claims(&tracker->history, id)) ||
        is_recorded(tracker, id))
        return;
    struct look *look = look_at(tracker, id);
    if (look)
        look_if_due(tracker, id, &look->stale_after_ns, 20 * MILLISECOND);
}

bool tracker_refresh(struct tracker *tracker, int id)
{
    if (!tracker->reads_procfs || !history_current(&tracker->history, id))
        return false;
    /* With the side band, only code that mremap has moved can be missing. */
    uint64_t pause = is_recorded(tracker, id) ? 10 * SECOND : SECOND;
    struct look *look = look_at(tracker, id);
    return look && look_if_due(tracker, id, &look->retry_after_ns, pause);
}
