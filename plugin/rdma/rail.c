#include "plugin/rdma/rail.h"

#include "base/macros.h"
#include "plugin/rdma/lane.h"

#include <stdio.h>

/* Enough batches to empty a completion queue of what a peer sent before it disconnected. */
#define MAX_CATCH_UP_POLLS 64

bool rail_poll(struct rail *rail)
{
    unsigned count = completion_queues_poll(rail->queues);
    if (count > 0)
        counter_add(&rail->completions, count);
    return count > 0;
}

static void on_completion_event(struct loop_watch *watch)
{
    completion_queues_acknowledge(CONTAINER_OF(watch, struct rail, completions_watch)->queues);
}

/* A failure event must not overtake the frames, and the more specific errors, that came before it. */
static void catch_up(struct rail *rail)
{
    for (int i = 0; i < MAX_CATCH_UP_POLLS && rail_poll(rail); i++)
        continue;
}

static void on_device_event(struct loop_watch *watch)
{
    struct rail *rail = CONTAINER_OF(watch, struct rail, events_watch);
    catch_up(rail);
    bool gone = false;
    const char *fatal = queue_pair_take_event(&rail->port, &gone);
    if (gone) {
        loop_unwatch(rail->loop, rail->port.context->async_fd);
        loop_unwatch(rail->loop, completion_queues_fd(rail->queues));
    }
    if (fatal) {
        completion_queues_retire(rail->queues);
        lanes_break_all(rail, fatal);
    }
}

static void on_cm_event(struct loop_watch *watch)
{
    struct rail *rail = CONTAINER_OF(watch, struct rail, cm_watch);
    catch_up(rail);
    cm_take_event(rail->cm);
}

dtf_code rail_open(struct rail *rail, struct cq_sizes shape, dtf_error *error)
{
    (void)snprintf(rail->name, sizeof rail->name, "%s:%u", rail->port.name, rail->port.number);
    rail->registry.port = &rail->port;
    rail->completions_watch.readable = on_completion_event;
    rail->events_watch.readable = on_device_event;
    rail->cm_watch.readable = on_cm_event;
    dtf_code code = completion_queues_create(&rail->registry, shape, &rail->queues, error);
    if (code == DTF_OK)
        code = loop_watch(rail->loop, completion_queues_fd(rail->queues), &rail->completions_watch, error);
    if (code == DTF_OK)
        code = loop_watch(rail->loop, rail->port.context->async_fd, &rail->events_watch, error);
    return code;
}

dtf_code rail_listen(struct rail *rail, dtf_error *error)
{
    dtf_code code = cm_open(&rail->port, lanes_admit, rail, &rail->cm, error);
    if (code != DTF_OK)
        return code;
    code = loop_watch(rail->loop, cm_fd(rail->cm), &rail->cm_watch, error);
    if (code != DTF_OK) {
        cm_close(rail->cm);
        rail->cm = NULL;
    }
    return code;
}

void rail_close(struct rail *rail)
{
    if (rail->cm)
        cm_close(rail->cm);
    if (rail->queues)
        completion_queues_destroy(rail->queues);
    port_close(&rail->port);
}
