#include "control/part.h"
#include "control/collective/collective.h"

const struct part collective_part = {0};

void collective_cancel(dtf_node *node, uint64_t id)
{
    (void)node;
    (void)id;
}
