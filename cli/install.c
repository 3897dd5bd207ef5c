#include "install.h"

#include "listing.h"
#include "message.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(CHECKPOINT_MAX_DEPTH <= 8, "made_folders has a bit for each part of a path");

/* A target's path, opened: folders[N] holds parts[N], and the last part is the file. */
struct route {
    char text[CHECKPOINT_MAX_PATH];
    const char *parts[CHECKPOINT_MAX_DEPTH];
    int folders[CHECKPOINT_MAX_DEPTH];
    unsigned last;
};

struct staged_name install_staged_name(size_t index)
{
    struct staged_name name;
    snprintf(name.text, sizeof name.text, "%zu", index);
    return name;
}

static struct staged_name saved_name(size_t index)
{
    struct staged_name name;
    snprintf(name.text, sizeof name.text, "%zu.old", index);
    return name;
}

/* With `made`, creates the folders that are missing and records which. Returns false with errno set, and the
 * route open as far as it leads. */
static bool route_open(struct route *route, int root, const char *path, uint8_t *made)
{
    snprintf(route->text, sizeof route->text, "%s", path);
    char *rest = route->text;
    route->last = 0;
    route->folders[0] = root;
    route->parts[0] = strsep(&rest, "/");
    while (rest && route->last + 1 < CHECKPOINT_MAX_DEPTH) {
        int parent = route->folders[route->last];
        const char *part = route->parts[route->last];
        if (made && mkdirat(parent, part, 0777) == 0)
            *made |= (uint8_t)(1U << route->last);
        else if (made && errno != EEXIST)
            return false;
        int folder = openat(parent, part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder < 0)
            return false;
        route->folders[++route->last] = folder;
        route->parts[route->last] = strsep(&rest, "/");
    }
    return true;
}

static void route_close(const struct route *route)
{
    for (unsigned i = 1; i <= route->last; i++)
        close(route->folders[i]);
}

static dtf_code fail_to_enter(const char *target, const struct route *route, dtf_error *error)
{
    return FAIL(error, DTF_FAILED_PRECONDITION, "%s: enter %s: %m%s", target, route->parts[route->last],
                errno == ENOTDIR ? " (links are not followed)" : "");
}

/* Returns false with errno set. */
static bool move_away(struct install *install, size_t index, int folder, const char *name)
{
    struct stat old;
    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT;
    if (S_ISDIR(old.st_mode)) {
        errno = EISDIR;
        return false;
    }
    install->steps[index].saved = renameat(folder, name, install->staging, saved_name(index).text) == 0;
    return install->steps[index].saved;
}

static dtf_code save_old(struct install *install, size_t index, dtf_error *error)
{
    const char *target = install->targets[index];
    struct route route;
    dtf_code code = DTF_OK;
    if (!route_open(&route, install->root, target, NULL))
        code = errno == ENOENT ? DTF_OK : fail_to_enter(target, &route, error);
    else if (!move_away(install, index, route.folders[route.last], route.parts[route.last]))
        code = FAIL(error, DTF_FAILED_PRECONDITION, "%s: %m", target);
    route_close(&route);
    return code;
}

static dtf_code place_new(struct install *install, size_t index, dtf_error *error)
{
    const char *target = install->targets[index];
    struct route route;
    dtf_code code = DTF_OK;
    if (!route_open(&route, install->root, target, &install->steps[index].made_folders))
        code = fail_to_enter(target, &route, error);
    else if (renameat(install->staging, install_staged_name(index).text, route.folders[route.last],
                      route.parts[route.last]) < 0)
        code = FAIL(error, DTF_FAILED_PRECONDITION, "%s: %m", target);
    install->steps[index].placed = code == DTF_OK;
    route_close(&route);
    return code;
}

/* Files arrive in this order and leave in the reverse. The weights are last, since a folder that lacks some
 * of them won't load, but one that lacks only a small file might. */
static void choose_order(struct install *install)
{
    size_t count = 0;
    for (int weights = 0; weights < 2; weights++) {
        for (size_t i = 0; i < install->count; i++) {
            if (listing_is_safetensors(install->targets[i]) == weights)
                install->order[count++] = (uint16_t)i;
        }
    }
}

static void flush_folders(const struct install *install)
{
    for (size_t i = 0; i < install->count; i++) {
        struct route route;
        route_open(&route, install->root, install->targets[i], NULL);
        for (unsigned depth = 1; depth <= route.last; depth++)
            fsync(route.folders[depth]);
        route_close(&route);
    }
    fsync(install->root);
}

dtf_code install_files(struct install *install, dtf_error *error)
{
    choose_order(install);
    for (size_t i = install->count; i-- > 0;) {
        if (save_old(install, install->order[i], error))
            return error->code;
    }
    /* Or a power cut could keep a later rename and lose an earlier one. */
    flush_folders(install);
    for (size_t i = 0; i < install->count; i++) {
        if (place_new(install, install->order[i], error))
            return error->code;
    }
    flush_folders(install);
    return DTF_OK;
}

static void remove_new(const struct install *install, size_t index)
{
    const struct install_step *step = &install->steps[index];
    struct route route;
    if (route_open(&route, install->root, install->targets[index], NULL) && step->placed)
        unlinkat(route.folders[route.last], route.parts[route.last], 0);
    for (unsigned depth = route.last + 1; depth-- > 0;) {
        if (step->made_folders & (1U << depth))
            unlinkat(route.folders[depth], route.parts[depth], AT_REMOVEDIR);
    }
    route_close(&route);
}

static bool restore_old(const struct install *install, size_t index)
{
    if (!install->steps[index].saved)
        return true;
    struct route route;
    bool restored = route_open(&route, install->root, install->targets[index], NULL) &&
                    renameat(install->staging, saved_name(index).text, route.folders[route.last],
                             route.parts[route.last]) == 0;
    route_close(&route);
    return restored;
}

bool install_undo(const struct install *install)
{
    for (size_t i = install->count; i-- > 0;)
        remove_new(install, install->order[i]);
    flush_folders(install);
    bool restored = true;
    for (size_t i = 0; i < install->count; i++)
        restored &= restore_old(install, install->order[i]);
    return restored;
}

void install_clear_staging(int staging, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        unlinkat(staging, install_staged_name(i).text, 0);
        unlinkat(staging, saved_name(i).text, 0);
    }
}
