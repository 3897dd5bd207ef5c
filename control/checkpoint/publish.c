/* A path as a model, which gets a new version whenever a reader comes and finds it changed. */
#include "base/fork.h"
#include "base/macros.h"
#include "base/sized.h"
#include "control/checkpoint/source.h"
#include "control/config/config.h"
#include "control/transfer/transfer.h"
#include "host/model/catalog.h"

#include <dtf/checkpoint.h>

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_ATTEMPTS 3
/* Reading so many tensors' headers leaves enough free memory behind to be worth returning. */
#define TENSORS_WORTH_A_TRIM 10000

/* One thread at a time uses it. */
struct served {
    const struct parts *parts;
    dtf_checkpoint_publish_args args; /* Only its flags and callbacks are valid. */
    char *path, *absolute_path;
    struct left_out rules;
    struct source_files *last; /* Of the newest version, or NULL. */
    dtf_checkpoint_info info;
};

static dtf_code list(struct served *served, struct listing *listing, dtf_error *error)
{
    left_out_find_secrets(&served->rules, config_credentials(served->parts->config));
    return listing_read(served->absolute_path, &served->rules, served->args.follow_links, listing, error);
}

/* A listing is not made at one instant, so it counts only if a second agrees with it. */
static dtf_code confirm(struct served *served, const struct listing *first, dtf_error *error)
{
    struct listing second;
    dtf_code code = list(served, &second, error);
    const char *path = code == DTF_OK ? listing_difference(first, &second, true) : NULL;
    if (path)
        code = error_set(error, DTF_ABORTED, "%.400s is being changed; try again once it is complete", path);
    listing_free(&second);
    return code;
}

static dtf_code try_to_refresh(struct served *served, bool replace, struct version **version,
                               dtf_error *error)
{
    struct listing listing;
    dtf_code code = list(served, &listing, error);
    if (code != DTF_OK ||
        (!replace && served->last && !listing_difference(source_listing(served->last), &listing, false))) {
        listing_free(&listing);
        return code;
    }
    /* The time of the last change stays the same, and so goes on growing, when the server restarts. Only the
     * first version is pinned at once, since later a reader is waiting. */
    struct source_setup setup = {served->parts->memory, &served->rules, served->path,
                                 MAX(listing.changed_ms, served->info.version + 1),
                                 served->last ? FILE_PIN_SOON : FILE_PIN_NOW};
    struct source_files *files;
    struct version *made;
    if ((code = source_create(&setup, &listing, &files, &made, error)) != DTF_OK)
        return code;
    if ((code = confirm(served, source_listing(files), error)) != DTF_OK) {
        version_destroy(made, true);
        source_release(files);
        return code;
    }
    source_release(served->last);
    served->last = files;
    const struct manifest *manifest = version_manifest(made);
    served->info = (dtf_checkpoint_info){.struct_size = sizeof served->info,
                                         .version = setup.number,
                                         .files = manifest->files,
                                         .file_bytes = manifest->stored_bytes,
                                         .tensors = manifest->tensors,
                                         .tensor_bytes = manifest->tensor_bytes};
    if (manifest->tensors >= TENSORS_WORTH_A_TRIM)
        malloc_trim(0);
    *version = made;
    return DTF_OK;
}

static dtf_code refresh(void *context, bool replace, struct version **version, dtf_error *error)
{
    struct served *served = context;
    dtf_code code = DTF_ABORTED;
    for (int attempt = 0; code == DTF_ABORTED && attempt < MAX_ATTEMPTS; attempt++)
        code = try_to_refresh(served, replace, version, error);
    if (code != DTF_OK)
        error_prefix(error, "publish %.300s", served->path);
    return code;
}

static void announce(void *context)
{
    const struct served *served = context;
    const struct tree *tree = &source_listing(served->last)->tree;
    transfer_review_models(served->parts->transfer);
    for (size_t i = 0; served->args.on_path && i < tree->count; i++)
        if (tree->entries[i].left_out)
            served->args.on_path(served->args.context, DTF_PATH_LEFT_OUT, tree->entries[i].path);
    if (served->args.on_version)
        served->args.on_version(served->args.context, &served->info);
}

static void destroy(void *context)
{
    struct served *served = context;
    source_release(served->last);
    left_out_free(&served->rules);
    free(served->path);
    free(served->absolute_path);
    free(served);
}

/* The program may change its working folder later. */
static char *make_absolute(const char *path)
{
    if (path[0] == '/' || path[0] == '\0')
        return strdup(path);
    char *folder = getcwd(NULL, 0), *absolute;
    if (!folder || asprintf(&absolute, "%s/%s", folder, path) < 0)
        absolute = NULL;
    free(folder);
    return absolute;
}

static dtf_code publish(struct served *served, dtf_error *error)
{
    const dtf_checkpoint_publish_args *args = &served->args;
    struct transfer *transfer = served->parts->transfer;
    dtf_code code = transfer_check_publishing(transfer, error);
    if (code == DTF_OK &&
        (!(served->path = strdup(args->path)) || !(served->absolute_path = make_absolute(args->path))))
        code = error_set(error, DTF_FAILED_PRECONDITION, "%m");
    if (code == DTF_OK)
        code = left_out_add_patterns(&served->rules, args->excludes, args->exclude_count, error);
    struct version *first = NULL;
    if (code == DTF_OK && (code = refresh(served, true, &first, error)) != DTF_OK)
        return code;
    struct catalog_source source = {refresh, announce, destroy, served};
    if (code == DTF_OK &&
        (code = catalog_add_source(transfer_catalog(transfer), args->model ? args->model : "", &source, first,
                                   error)) != DTF_OK)
        version_destroy(first, true);
    if (code != DTF_OK)
        error_prefix(error, "publish %.300s", args->path);
    return code;
}

dtf_code dtf_checkpoint_publish(dtf_node *node, const dtf_checkpoint_publish_args *theirs, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("publish a checkpoint", error);
    if (sized_is_unset(theirs))
        return refuse_unsized("publish a checkpoint", "args", error);
    dtf_checkpoint_publish_args args;
    sized_read(&args, sizeof args, theirs);
    if (!node || !args.path)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "publish a checkpoint: the node, the args or their path is NULL");
    struct served *served = calloc(1, sizeof *served);
    if (!served)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "publish %.300s: out of memory", args.path);
    served->parts = parts_of(node);
    served->args = args;
    dtf_code code = publish(served, error);
    if (code != DTF_OK)
        destroy(served);
    return code;
}
