#include "paths.h"

#include "message.h"

#define MAX_SHOWN_LEFT_OUT 200

void paths_print(dtf_path_fate fate, const char *path, size_t *left_out)
{
    if (fate == DTF_PATH_EXTRA)
        message_print(stderr, "dtf: not in the source: %s", path);
    else if (fate == DTF_PATH_DELETED)
        message_print(stderr, "dtf: deleting %s", path);
    else if (++*left_out <= MAX_SHOWN_LEFT_OUT)
        message_print(stderr, "dtf: leaving out %s", path);
}

void paths_end(size_t *left_out)
{
    if (*left_out > MAX_SHOWN_LEFT_OUT)
        message_print(stderr, "dtf: leaving out %zu more; `dtf pull --json` lists them all",
                      *left_out - MAX_SHOWN_LEFT_OUT);
    *left_out = 0;
}
