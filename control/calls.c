#include "control/calls.h"

#include "control/part.h"

void call_cancel(dtf_node *node, uint64_t id)
{
    (void)node;
    (void)id;
}

const struct part calls_part = {0};
