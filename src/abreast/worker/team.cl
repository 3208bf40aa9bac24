// Shares a range of tasks among threads. `team.py` starts the threads, and explains who wakes whom.

#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)

enum {
    ALONE_NANOSECONDS = 15000,     // how long the leader works before it thinks of help
    WORTH_NANOSECONDS = 60000,     // the least work left that is worth waking a thread for
    BATCH_NANOSECONDS = 40000,     // a batch grows until it takes this long, so that handing out costs nothing
    SPIN_NANOSECONDS = 100000,     // how long the leader waits for the last batches before it sleeps
    ALARM_NANOSECONDS = 1000000,   // how long one task can keep the leader from calling for help
    OPEN = 1 << 30,                // in `present`: helpers may join
    ASLEEP = 1 << 29,              // in `present`: the last helper to leave must wake the leader
    CLOCK_MONOTONIC = 1,
};

typedef struct { long seconds, nanoseconds; } Time;
int clock_gettime(int clock, Time *time);
int timerfd_settime(int timer, int flags, const Time *setting, Time *old);
long read(int descriptor, void *data, unsigned long size);
long write(int descriptor, const void *data, unsigned long size);
void *memmove(void *target, const void *source, unsigned long size);

typedef struct { int code; long detail, position[3]; } Status;
typedef void (*Function)(const void *argument, char *scratch, Status *status, long first, long last);

typedef struct {
    // Python sets or reads these.
    Status status;
    char *scratch;
    long scratch_stride;
    int helpers, bell, farewell, alarm;  // a count, two eventfds and a timerfd
    // The work in hand.
    Function function;
    const void *argument;
    long count, grain;
    int summoned, armed;
    // These change all the time, so they keep out of the cache lines of the rest.
    long next __attribute__((aligned(128)));
    int present __attribute__((aligned(128)));  // how many helpers are at work, and two flags
} Team;

static long now(void) {
    Time time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.seconds * 1000000000 + time.nanoseconds;
}

static void post(int descriptor, long count) { write(descriptor, &count, sizeof count); }

static void await(int descriptor) {
    long count;
    while (read(descriptor, &count, sizeof count) < 0) {}  // A signal interrupted it.
}

static void summon(Team *team, long wanted) {
    if (wanted > 0 && !SWAP(team->summoned, 1)) post(team->bell, wanted < team->helpers ? wanted : team->helpers);
}

static long grains_left(Team *team) { return (team->count - LOAD(team->next) + team->grain - 1) / team->grain; }

static void work(Team *team, int member) {
    char *scratch = team->scratch + member * team->scratch_stride;
    long began = now(), last_seen = began, grains = 1;
    while (!LOAD(team->status.code)) {
        long first = ADD(team->next, grains * team->grain), last = first + grains * team->grain;
        if (first >= team->count) return;
        team->function(team->argument, scratch, &team->status, first, last < team->count ? last : team->count);
        if (last >= team->count) return;
        long time = now(), took = time - last_seen, left = (team->count - last + team->grain - 1) / team->grain;
        last_seen = time;
        if (!member && time - began > ALONE_NANOSECONDS && (float)took * left > (float)WORTH_NANOSECONDS * grains)
            summon(team, left - 1);
        grains = took < BATCH_NANOSECONDS / 8 ? grains * 4 : took < BATCH_NANOSECONDS ? grains * 2 : grains;
        if (took > 4 * BATCH_NANOSECONDS) grains = grains * 2 * BATCH_NANOSECONDS / took;
        // Cheap tasks say nothing of those to come, so no batch takes much of what is left.
        long share = left / (4 * (team->helpers + 1));
        grains = grains < share ? grains : share;
        grains = grains > 1 ? grains : 1;
    }
}

// Runs `count` tasks, `grain` or a multiple of it at a time, and returns the status's code once all have ended.
int lead(Team *team, Function function, const void *argument, long count, long grain) {
    team->status.code = 0;
    if (count <= grain || (!team->helpers && count)) {
        function(argument, team->scratch, &team->status, 0, count);
        return team->status.code;
    }
    team->function = function, team->argument = argument, team->count = count, team->grain = grain;
    STORE(team->next, 0);
    STORE(team->summoned, 0);
    STORE(team->present, OPEN);
    // An alarm that is already set will do, so a burst of small launches makes one system call a millisecond.
    if (!SWAP(team->armed, 1)) {
        Time setting[2] = {{0, 0}, {0, ALARM_NANOSECONDS}};
        timerfd_settime(team->alarm, 0, setting, 0);
    }
    work(team, 0);
    if (ADD(team->present, -OPEN) != OPEN) {
        for (long until = now() + SPIN_NANOSECONDS; LOAD(team->present) && now() < until;) {}
        if (ADD(team->present, ASLEEP)) await(team->farewell);
    }
    return team->status.code;
}

static int join(Team *team) {
    int present = LOAD(team->present);
    while (present & OPEN)
        if (__atomic_compare_exchange_n(&team->present, &present, present + 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return 1;
    return 0;
}

static void leave(Team *team) {
    if (ADD(team->present, -1) == ASLEEP + 1) post(team->farewell, 1);
}

void help(Team *team, int member) {
    for (;;) {
        await(team->bell);
        if (join(team)) {
            work(team, member);
            leave(team);
        }
    }
}

void watch(Team *team, int member) {
    for (;;) {
        await(team->alarm);
        STORE(team->armed, 0);
        if (join(team)) {
            summon(team, grains_left(team));
            leave(team);
        }
    }
}

typedef struct { long count, source_stride, target_stride; } Axis;
typedef struct { const char *source; char *target; long width, rank; Axis axes[]; } Copy;  // innermost axis first

#define MOVE_RUNS(size) \
    for (long run = 0; run < runs; run++) \
        __builtin_memmove(target + run * inner.target_stride, source + run * inner.source_stride, size)

// A `Function` whose tasks are the bytes of a copy. It has at least one axis.
void copy(const Copy *copy, char *scratch, Status *status, long first, long last) {
    Axis inner = copy->axes[0];
    while (first < last) {
        long skipped = first % copy->width, index = first / copy->width, runs = inner.count - index % inner.count;
        const char *source = copy->source + skipped;
        char *target = copy->target + skipped;
        for (long axis = 0; axis < copy->rank; index /= copy->axes[axis++].count) {
            source += index % copy->axes[axis].count * copy->axes[axis].source_stride;
            target += index % copy->axes[axis].count * copy->axes[axis].target_stride;
        }
        long size = copy->width - skipped < last - first ? copy->width - skipped : last - first;
        if (size < copy->width) runs = 1;
        else if (runs > (last - first) / size) runs = (last - first) / size;
        switch (size) {
            case 1: MOVE_RUNS(1); break;
            case 2: MOVE_RUNS(2); break;
            case 4: MOVE_RUNS(4); break;
            case 8: MOVE_RUNS(8); break;
            case 16: MOVE_RUNS(16); break;
            default: MOVE_RUNS(size);
        }
        first += runs * size;
    }
}
