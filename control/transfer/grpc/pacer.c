#include "control/transfer/grpc/pacer.h"

#include <stdlib.h>

/* One receiver's answers. It exists while it has some. */
struct line {
    struct table_entry link;
    size_t under_way;
    STAILQ_HEAD(, turn) waiting;
    size_t name_size;
    char name[];
};

void pacer_init(struct pacer *pacer)
{
    pthread_mutex_init(&pacer->lock, NULL);
    table_init(&pacer->lines);
}

void pacer_free(struct pacer *pacer)
{
    table_free(&pacer->lines);
    pthread_mutex_destroy(&pacer->lock);
}

static struct line *line_of(struct pacer *pacer, dtf_bytes receiver)
{
    uint64_t hash = hash_bytes(0, receiver);
    TABLE_FOR_EACH_MATCH(struct line, line, &pacer->lines, hash, link)
        if (bytes_equal(receiver, (dtf_bytes){line->name, line->name_size}))
            return line;
    struct line *line = calloc(1, sizeof *line + receiver.size);
    if (!line)
        return NULL;
    STAILQ_INIT(&line->waiting);
    line->name_size = receiver.size;
    memcpy(line->name, receiver.data, receiver.size);
    line->link.hash = hash;
    table_append(&pacer->lines, &line->link);
    return line;
}

bool pacer_enter(struct pacer *pacer, dtf_bytes receiver, struct turn *turn)
{
    pthread_mutex_lock(&pacer->lock);
    /* Without memory for a line, the answer goes unpaced. */
    struct line *line = turn->line = line_of(pacer, receiver);
    bool waits = line && line->under_way == PACER_WINDOW;
    if (waits)
        STAILQ_INSERT_TAIL(&line->waiting, turn, link);
    else if (line)
        line->under_way++;
    pthread_mutex_unlock(&pacer->lock);
    return !waits;
}

struct turn *pacer_leave(struct pacer *pacer, struct turn *turn)
{
    struct line *line = turn->line;
    if (!line)
        return NULL;
    pthread_mutex_lock(&pacer->lock);
    struct turn *next = STAILQ_FIRST(&line->waiting);
    if (next) {
        STAILQ_REMOVE_HEAD(&line->waiting, link);
    } else if (--line->under_way == 0) {
        table_remove(&pacer->lines, &line->link);
        free(line);
    }
    pthread_mutex_unlock(&pacer->lock);
    return next;
}
