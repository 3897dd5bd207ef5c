#include "control/transfer/cause.h"

#include "base/error.h"

#include <dtf/worker.h>

#include <stdlib.h>
#include <string.h>

static struct cause forgotten = {0, DTF_ABORTED, "it was aborted, and the node had no memory to note why"};

struct cause *cause_create(const dtf_error *error)
{
    size_t size = strlen(error->message) + 1;
    struct cause *cause = malloc(sizeof *cause + size);
    if (!cause)
        return &forgotten;
    /* On the wire these say that the caller gave up itself, and that the peer lacks the method. */
    bool reserved =
        error->code == DTF_CANCELLED || (error->code == DTF_UNIMPLEMENTED && !dtf_error_is_derived(error));
    dtf_code code = reserved ? DTF_ABORTED : error->code;
    *cause = (struct cause){1, code, memcpy(cause + 1, error->message, size)};
    return cause;
}

struct cause *cause_hold(struct cause *cause)
{
    if (cause != &forgotten)
        cause->holders++;
    return cause;
}

void cause_release(struct cause *cause)
{
    if (cause && cause != &forgotten && --cause->holders == 0)
        free(cause);
}

dtf_code cause_explain(const struct cause *cause, dtf_error *error)
{
    return error_set(error, cause->code, "%s", cause->message);
}

bool dtf_error_is_derived(const dtf_error *error)
{
    return error && error->code != DTF_OK && strstr(error->message, DERIVED_MARK);
}
