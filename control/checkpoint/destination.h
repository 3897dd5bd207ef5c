/* Where a pull's copy goes, and what is there already. */
#ifndef DTF_CONTROL_CHECKPOINT_DESTINATION_H
#define DTF_CONTROL_CHECKPOINT_DESTINATION_H

#include "control/checkpoint/layout.h"

#include <dtf/checkpoint.h>

#include <limits.h>

enum entry_fate {
    ENTRY_SHARED, /* The source has a file there too, or a folder where this is one. */
    ENTRY_STAYS,  /* It is left out, or holds what is, or is to be kept. */
    ENTRY_DELETED
};

/* What the destination holds at one time. */
struct holdings {
    int folder; /* What the tree's paths are within; -1 if there is nothing. */
    struct tree tree;
    enum entry_fate *fates; /* Of each entry of a folder. */
};

struct destination {
    const dtf_checkpoint_pull_args *args;
    struct layout *layout; /* From destination_plan on. */
    const struct left_out *rules;
    int parent;
    char resolved[PATH_MAX];
    const char *name; /* Within the parent. */
    mode_t umask;
    bool in_place;    /* The folder itself can't be replaced. */
    bool was_changed; /* A file that the plan counts on was. */
    struct holdings planned;
};

/* Checks what can be checked before the source is known. Close it even after a failure. */
dtf_code destination_open(struct destination *destination, const dtf_checkpoint_pull_args *args,
                          dtf_error *error);

/* Clears what killed pulls have left, looks at what is there, and reports what the source lacks. Changes
 * nothing else. May leave more targets out. */
dtf_code destination_plan(struct destination *destination, struct layout *layout,
                          const struct left_out *rules, dtf_error *error);

/* Looks again. Only what the plan deletes is deleted. With `whole`, what is below left-out folders is listed
 * too. Free `now` even after a failure. */
dtf_code destination_review(const struct destination *destination, bool whole, struct holdings *now,
                            dtf_error *error);

/* What has the target's place and its kind, or NULL. */
const struct tree_entry *holdings_find(const struct holdings *holdings, const struct layout *layout,
                                       const struct target *target);

/* Whether that entry of a folder is part of the copy as it is. */
bool holdings_is_carried_over(const struct holdings *holdings, const struct layout *layout, size_t index);

void holdings_free(struct holdings *holdings);

/* Reports errno, for that path within the destination, or with NULL for all of it. */
dtf_code destination_fail(const struct destination *destination, const char *verb, const char *path,
                          dtf_error *error);

/* For such a file. */
dtf_code destination_fail_changed(struct destination *destination, const char *path, dtf_error *error);

/* Whether somebody else, such as another pull, has outdated the plan. */
bool destination_was_overtaken(const struct destination *destination);

void destination_close(struct destination *destination);

#endif
