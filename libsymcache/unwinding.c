#include "unwinding.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "session.h"
#include "unwind/handout.h"
#include "unwind/load.h"
#include "unwind/received.h"
#include "unwind/supply.h"
#include "unwind/tool.h"

/* How long the tool's start waits for the tables of what already runs. The rest follow. */
#define PRELOAD_WAIT_SECONDS 1
/* A record can be held up by an earlier one whose writer was preempted. */
#define RECORD_WAIT_MS 20

_Static_assert(UNWOUND_MAX_FRAMES == MAX_FRAMES, "a token decodes to one walk");

struct unwinding {
    struct symcache *session;
    struct walker walker;
    struct supply supply;
    struct ring_buffer *ring;
    int stop_fd;
    /* The reader empties the ring while the loader waits for an index. */
    pthread_t reader, loader;
    bool has_reader, has_loader;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    bool is_closing;
    struct received received;
    struct handout handout;
    ARRAY(struct mapped_file *) ahead; /* the last is loaded first */
    bool is_loader_idle;
};

static int take_record(void *context, void *record, size_t size)
{
    received_add(context, record, size);
    return 0;
}

static void read_ring(struct unwinding *unwinding)
{
    ring_buffer__consume(unwinding->ring);
    if (unwinding->received.first_waiting || unwinding->received.wanted_files.count)
        pthread_cond_broadcast(&unwinding->changed);
}

static void *run_reader(void *argument)
{
    struct unwinding *unwinding = argument;
    struct pollfd watched[] = {{.fd = unwinding->walker.ring_fd, .events = POLLIN},
                               {.fd = unwinding->stop_fd, .events = POLLIN}};
    while ((poll(watched, COUNT_OF(watched), -1) >= 0 || errno == EINTR) && !watched[1].revents &&
           !(watched[0].revents & POLLNVAL)) {
        pthread_mutex_lock(&unwinding->lock);
        read_ring(unwinding);
        pthread_mutex_unlock(&unwinding->lock);
        /* The ring stays readable while its first record is being written. */
        poll(&watched[1], 1, 1);
    }
    return NULL;
}

/* Does the loader's most urgent job, without the lock that it holds. False if there is none. */
static bool do_next_job(struct unwinding *unwinding)
{
    struct received *received = &unwinding->received;
    if (received->wanted_files.count) {
        uint32_t number = received->wanted_files.items[--received->wanted_files.count];
        pthread_mutex_unlock(&unwinding->lock);
        supply_table(number, &(struct bytes){0}, &unwinding->supply);
        pthread_mutex_lock(&unwinding->lock);
    } else if (received->first_waiting) {
        struct deferred_walk *walk = received_take_waiting(received);
        struct frame frames[MAX_FRAMES];
        size_t count;
        pthread_mutex_unlock(&unwinding->lock);
        enum walk_end end =
            replay_walk(&walk->copy, supply_table, &unwinding->supply, frames, &count);
        __atomic_fetch_add(&unwinding->walker.shared->ends[end], 1, __ATOMIC_RELAXED);
        pthread_mutex_lock(&unwinding->lock);
        received_finish(received, walk, frames, count);
        pthread_cond_broadcast(&unwinding->changed);
    } else if (unwinding->ahead.count) {
        struct mapped_file *file = unwinding->ahead.items[--unwinding->ahead.count];
        pthread_mutex_unlock(&unwinding->lock);
        supply_ahead(&unwinding->supply, file);
        pthread_mutex_lock(&unwinding->lock);
    } else {
        return false;
    }
    return true;
}

static void *run_loader(void *argument)
{
    struct unwinding *unwinding = argument;
    session_bypass_bpf_hook();
    LOCK_SCOPE(&unwinding->lock);
    while (!unwinding->is_closing) {
        if (do_next_job(unwinding))
            continue;
        unwinding->is_loader_idle = true;
        pthread_cond_broadcast(&unwinding->changed);
        pthread_cond_wait(&unwinding->changed, &unwinding->lock);
        unwinding->is_loader_idle = false;
    }
    return NULL;
}

static void load_ahead(struct mapped_file *file, void *context)
{
    struct unwinding *unwinding = context;
    LOCK_SCOPE(&unwinding->lock);
    if (file && array_push(&unwinding->ahead, file))
        pthread_cond_broadcast(&unwinding->changed);
}

void unwinding_file_ready(struct unwinding *unwinding, const struct mapped_file *file)
{
    load_ahead((struct mapped_file *)file, unwinding);
}

static void load_path_ahead(const char *path, void *context)
{
    struct unwinding *unwinding = context;
    load_ahead(session_load_path(unwinding->session, path), unwinding);
}

static int start(struct unwinding *unwinding)
{
    struct tool tool;
    tool_examine_self(&tool);
    unwinding->walker.shared->records_places = tool.hides_frames;
    session_visit_files(unwinding->session, load_ahead, unwinding);
    tool_visit_programs(&tool, load_path_ahead, unwinding);
    tool_free(&tool);

    unwinding->ring =
        ring_buffer__new(unwinding->walker.ring_fd, take_record, &unwinding->received, NULL);
    if (!unwinding->ring || (unwinding->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return -errno;
    int error = thread_start(&unwinding->reader, "symcache-ring", run_reader, unwinding);
    unwinding->has_reader = !error;
    if (!error)
        error = thread_start(&unwinding->loader, "symcache-tables", run_loader, unwinding);
    unwinding->has_loader = !error;

    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PRELOAD_WAIT_SECONDS;
    LOCK_SCOPE(&unwinding->lock);
    while (!error && !unwinding->is_loader_idle &&
           pthread_cond_clockwait(&unwinding->changed, &unwinding->lock, CLOCK_MONOTONIC,
                                  &deadline) == 0)
        continue;
    return error;
}

int unwinding_open(struct symcache *session, struct unwinding **result)
{
    *result = NULL;
    struct unwinding *unwinding = calloc(1, sizeof(*unwinding));
    if (!unwinding) {
        log_message("stacks need frame pointers: no memory for the unwinder");
        return -ENOMEM;
    }
    int error = walker_open(&unwinding->walker);
    if (error) {
        log_message("stacks need frame pointers: %s", unwinding->walker.failure);
        walker_close(&unwinding->walker);
        free(unwinding);
        return error;
    }
    unwinding->session = session;
    unwinding->stop_fd = -1;
    pthread_mutex_init(&unwinding->lock, NULL);
    pthread_cond_init(&unwinding->changed, NULL);
    supply_open(&unwinding->supply, session, &unwinding->walker);
    error = start(unwinding);
    if (error) {
        log_message("stacks need frame pointers: cannot start the unwinder: %s", strerror(-error));
        unwinding_close(unwinding);
        return error;
    }
    *result = unwinding;
    return 0;
}

void unwinding_close(struct unwinding *unwinding)
{
    if (!unwinding)
        return;
    pthread_mutex_lock(&unwinding->lock);
    unwinding->is_closing = true;
    pthread_cond_broadcast(&unwinding->changed);
    pthread_mutex_unlock(&unwinding->lock);
    if (unwinding->has_reader && eventfd_write(unwinding->stop_fd, 1) == 0)
        pthread_join(unwinding->reader, NULL);
    if (unwinding->has_loader)
        pthread_join(unwinding->loader, NULL);
    cleanup_fd(&unwinding->stop_fd);
    ring_buffer__free(unwinding->ring);
    received_free(&unwinding->received);
    handout_free(&unwinding->handout);
    free(unwinding->ahead.items);
    supply_close(&unwinding->supply);
    walker_close(&unwinding->walker);
    pthread_cond_destroy(&unwinding->changed);
    pthread_mutex_destroy(&unwinding->lock);
    free(unwinding);
}

/* Reads the ring for a record that was missed so many times. False if it is not coming. */
static bool await_record(struct unwinding *unwinding, int misses)
{
    struct pollfd unread = {.fd = unwinding->walker.ring_fd, .events = POLLIN};
    if (misses > RECORD_WAIT_MS || poll(&unread, 1, 0) <= 0)
        return false;
    if (misses > 0)
        poll(NULL, 0, 1);
    read_ring(unwinding);
    return true;
}

/* Stores the frames that a token stands for. May give up the lock for a while. */
static size_t expand_token(struct unwinding *unwinding, uint64_t token, struct frame *frames,
                           size_t capacity)
{
    const struct deferred_walk *walk;
    for (int misses = 0; !(walk = table_get(&unwinding->received.walks, (uint32_t)token)) ||
                         !(walk->copy.record || walk->frames);) {
        if (!await_record(unwinding, misses++))
            break;
    }
    while (walk && walk->copy.record)
        pthread_cond_wait(&unwinding->changed, &unwinding->lock);
    if (!walk || !walk->frames) {
        frames[0] = (struct frame){TRUNCATED_FRAME, TRUNCATED_FRAME};
        return 1;
    }
    size_t count = walk->count < capacity ? walk->count : capacity;
    memcpy(frames, walk->frames, count * sizeof(*frames));
    return count;
}

static struct stored_stack *find_stack(struct unwinding *unwinding, uint32_t map_id, uint32_t id)
{
    struct stored_stack *stack;
    for (int misses = 0; !(stack = received_stack(&unwinding->received, map_id, id));) {
        if (!await_record(unwinding, misses++))
            break;
    }
    return stack;
}

static long look_up_stack(struct unwinding *unwinding, const struct bpf_map_info *map, uint32_t id,
                          uint64_t *addresses)
{
    LOCK_SCOPE(&unwinding->lock);
    const struct stored_stack *stack = find_stack(unwinding, map->id, id);
    if (!stack)
        return -ENOENT;
    struct frame frames[MAX_FRAMES];
    size_t count = stack->count;
    memcpy(frames, stack->frames, count * sizeof(*frames));
    if ((frames[count - 1].place & TAG_MASK) == TOKEN_TAG) {
        count--;
        count += expand_token(unwinding, frames[count].place, &frames[count], MAX_FRAMES - count);
    }
    memset(addresses, 0, map->value_size);
    for (size_t i = 0; i < count && i < map->value_size / sizeof(*addresses); i++) {
        memcpy(&addresses[i], &frames[i].address, sizeof(*addresses));
        if (frames[i].address != TRUNCATED_FRAME)
            handout_add(&unwinding->handout, frames[i]);
    }
    return 0;
}

static long delete_stack(struct unwinding *unwinding, const struct bpf_map_info *map, uint32_t id)
{
    LOCK_SCOPE(&unwinding->lock);
    const struct stored_stack *stack = find_stack(unwinding, map->id, id);
    if (!stack)
        return -ENOENT;
    walker_forget_stack(&unwinding->walker, stack->hash);
    received_remove_stack(&unwinding->received, id);
    return 0;
}

static long next_stack(struct unwinding *unwinding, const struct bpf_map_info *map, uint32_t id,
                       void *next_key)
{
    LOCK_SCOPE(&unwinding->lock);
    read_ring(unwinding);
    uint32_t next = received_next_id(&unwinding->received, map->id, id);
    if (!next)
        return -ENOENT;
    memcpy(next_key, &next, sizeof(next));
    return 0;
}

static bool is_stack_map(int fd, struct bpf_map_info *map)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    memset(map, 0, sizeof(*map));
    attr.info.bpf_fd = fd;
    attr.info.info = (uintptr_t)map;
    attr.info.info_len = sizeof(*map);
    return bpf_call(BPF_OBJ_GET_INFO_BY_FD, &attr, sizeof(attr)) == 0 &&
           map->type == BPF_MAP_TYPE_STACK_TRACE;
}

static uint32_t id_in(const union bpf_attr *attr)
{
    uint32_t id = 0;
    if (attr->key)
        memcpy(&id, (const void *)(uintptr_t)attr->key, sizeof(id));
    return id;
}

static bool has_stacks(const struct unwinding *unwinding)
{
    return __atomic_load_n(&unwinding->walker.shared->next_stack, __ATOMIC_RELAXED) > 0;
}

/* Our stacks look like more entries of the tool's stack map, after its own. */
static long list_map(struct unwinding *unwinding, union bpf_attr *attr, unsigned size)
{
    struct bpf_map_info map;
    if (!attr->next_key || !is_stack_map(attr->map_fd, &map))
        return bpf_call(BPF_MAP_GET_NEXT_KEY, attr, size);
    uint32_t id = id_in(attr);
    /* Like any key that is not in the map, one that the walker never gave starts the list. */
    bool is_ours = id - FIRST_STACK_ID <
                   __atomic_load_n(&unwinding->walker.shared->next_stack, __ATOMIC_RELAXED);
    long result = is_ours ? -ENOENT : bpf_call(BPF_MAP_GET_NEXT_KEY, attr, size);
    if (result != -ENOENT)
        return result;
    return next_stack(unwinding, &map, is_ours ? id : 0, (void *)(uintptr_t)attr->next_key);
}

/* The kernel goes first: it checks the arguments, and most calls are for other maps. */
static long use_map(struct unwinding *unwinding, int command, union bpf_attr *attr, unsigned size)
{
    long result = bpf_call(command, attr, size);
    struct bpf_map_info map;
    if ((result != -ENOENT && result != -E2BIG) || !is_stack_map(attr->map_fd, &map) ||
        id_in(attr) < FIRST_STACK_ID)
        return result;
    if (command == BPF_MAP_DELETE_ELEM)
        return delete_stack(unwinding, &map, id_in(attr));
    return look_up_stack(unwinding, &map, id_in(attr), (void *)(uintptr_t)attr->value);
}

long unwinding_bpf(struct unwinding *unwinding, int command, union bpf_attr *attr, unsigned size)
{
    if (!attr)
        return bpf_call(command, attr, size);
    if (command == BPF_PROG_LOAD && size >= offsetof(union bpf_attr, license) && attr->insns &&
        symcache_note_program(unwinding->session, (const void *)(uintptr_t)attr->insns,
                              attr->insn_cnt) == 1)
        return load_with_walker(&unwinding->walker.code, attr, size);
    if (command == BPF_MAP_GET_NEXT_KEY && has_stacks(unwinding))
        return list_map(unwinding, attr, size);
    if ((command == BPF_MAP_LOOKUP_ELEM || command == BPF_MAP_DELETE_ELEM) && has_stacks(unwinding))
        return use_map(unwinding, command, attr, size);
    return bpf_call(command, attr, size);
}

static struct unwound_frame decode_frame(struct unwinding *unwinding, struct frame frame)
{
    if (frame.place == TRUNCATED_FRAME)
        return (struct unwound_frame){.kind = UNWOUND_TRUNCATED};
    struct unwound_frame decoded = {.kind = UNWOUND_ADDRESS,
                                    .is_return_address = frame.place & PLACE_IS_RETURN,
                                    .address = frame.address};
    if (PLACE_FILE(frame.place) < FIRST_FILE)
        return decoded;
    decoded.file = supply_file(&unwinding->supply, PLACE_FILE(frame.place));
    decoded.offset = PLACE_OFFSET(frame.place);
    /* A file that is not ELF may hold generated code, which is named by its address. */
    if (!frame.address || (decoded.file && decoded.file->state != FILE_UNUSABLE))
        decoded.kind = UNWOUND_FILE;
    return decoded;
}

size_t unwinding_decode(struct unwinding *unwinding, uint64_t value, struct unwound_frame *frames,
                        size_t capacity)
{
    if (capacity == 0)
        return 0;
    struct frame found[MAX_FRAMES];
    size_t count = 1;
    found[0] = (struct frame){.place = value};
    if ((value & TAG_MASK) == TOKEN_TAG) {
        LOCK_SCOPE(&unwinding->lock);
        count =
            expand_token(unwinding, value, found, capacity < MAX_FRAMES ? capacity : MAX_FRAMES);
    } else if ((value & TAG_MASK) != PLACE_TAG && value != TRUNCATED_FRAME) {
        LOCK_SCOPE(&unwinding->lock);
        found[0] = (struct frame){value, handout_take(&unwinding->handout, value)};
        count = found[0].place != 0;
    }
    for (size_t i = 0; i < count; i++)
        frames[i] = decode_frame(unwinding, found[i]);
    return count;
}

void unwinding_report(struct unwinding *unwinding)
{
    static const char *const reasons[WALK_END_COUNT] = {
        [WALK_NO_RULE] = "in code without unwind information",
        [WALK_BAD_FRAME] = "at a frame that leads to no code",
        [WALK_UNREADABLE] = "where the stack could not be read",
        [WALK_NO_FILE] = "in a file that could not be read",
        [WALK_NO_TABLE_YET] = "before a file's table was loaded",
        [WALK_BUSY] = "while the CPU was in too many walks",
        [WALK_NO_ROOM] = "for lack of room",
    };
    struct buffer line = {0};
    for (enum walk_end end = WALK_NO_RULE; end < WALK_END_COUNT; end++) {
        unsigned long long count =
            __atomic_load_n(&unwinding->walker.shared->ends[end], __ATOMIC_RELAXED);
        if (count)
            buffer_printf(&line, "%s%llu %s", line.count ? ", " : "", count, reasons[end]);
    }
    if (line.count && !line.failed)
        log_message("stacks truncated: %s", (const char *)line.items);
    buffer_free(&line);
}
