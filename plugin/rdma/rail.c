#include "plugin/rdma/rail.h"

#include "base/macros.h"
#include "plugin/rdma/bundle.h"
#include "plugin/rdma/fabric.h"

#include <stdio.h>

/* The descriptor stays readable while there are more. */
#define MAX_EVENTS 256

static void on_completion_event(struct loop_watch *watch)
{
    completion_queues_acknowledge(CONTAINER_OF(watch, struct rail, completions_watch)->queues);
}

static void on_device_event(struct loop_watch *watch)
{
    struct rail *rail = CONTAINER_OF(watch, struct rail, events_watch);
    const char *cause;
    enum port_event event = PORT_EVENT_HANDLED;
    for (unsigned i = 0; i < MAX_EVENTS && event != PORT_EVENT_NONE && event != PORT_EVENT_GONE; i++) {
        event = queue_pair_take_event(&rail->port, &cause);
        if (event >= PORT_EVENT_CHANGE)
            rails_note_change(rail->link);
        if (event >= PORT_EVENT_FAILURE) {
            /* It must not overtake the frames, and the more specific errors, that came before it. */
            completion_queues_catch_up(rail->queues);
            completion_queues_retire(rail->queues);
            bundles_break_all(rail, cause);
        }
    }
    if (event == PORT_EVENT_GONE) {
        rail->is_gone = true;
        loop_unwatch(rail->link->loop, rail->port.context->async_fd);
        loop_unwatch(rail->link->loop, completion_queues_fd(rail->queues));
    }
}

dtf_code rail_open(struct rail *rail, dtf_error *error)
{
    struct loop *loop = rail->link->loop;
    (void)snprintf(rail->name, sizeof rail->name, "%s:%u", rail->port.name, rail->port.number);
    rail->registry.port = &rail->port;
    rail->completions_watch.readable = on_completion_event;
    rail->events_watch.readable = on_device_event;
    dtf_code code = completion_queues_create(&rail->registry, rail->link->shape, &rail->queues, error);
    /* The loop may use the rail as soon as it watches the device's events, so nothing may fail after that. */
    if (code == DTF_OK)
        code = loop_watch(loop, completion_queues_fd(rail->queues), &rail->completions_watch, error);
    if (code == DTF_OK)
        code = loop_watch(loop, rail->port.context->async_fd, &rail->events_watch, error);
    if (code != DTF_OK)
        rail_close(rail);
    return code;
}

void rail_close(struct rail *rail)
{
    if (rail->queues)
        completion_queues_destroy(rail->queues);
    port_close(&rail->port);
}
