#include "install.h"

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

/* Returns false with errno set. */
static bool place(struct install *install, size_t index, int folder, const char *name)
{
    struct install_step *step = &install->steps[index];
    struct stat old;
    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISDIR(old.st_mode)) {
            errno = EISDIR;
            return false;
        }
        /* A link is better than a rename, since the path is then never without a file. */
        step->saved = linkat(folder, name, install->staging, saved_name(index).text, 0) == 0 ||
                      renameat(folder, name, install->staging, saved_name(index).text) == 0;
        if (!step->saved)
            return false;
    } else if (errno != ENOENT) {
        return false;
    }
    step->placed = renameat(install->staging, install_staged_name(index).text, folder, name) == 0;
    return step->placed;
}

/* After all the renames, so that those follow each other as closely as they can. */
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
    for (size_t i = 0; i < install->count; i++) {
        struct route route;
        dtf_code code = DTF_OK;
        if (!route_open(&route, install->root, install->targets[i], &install->steps[i].made_folders))
            code = FAIL(error, DTF_FAILED_PRECONDITION, "%s: enter %s: %m%s", install->targets[i],
                        route.parts[route.last], errno == ENOTDIR ? " (links are not followed)" : "");
        else if (!place(install, i, route.folders[route.last], route.parts[route.last]))
            code = FAIL(error, DTF_FAILED_PRECONDITION, "%s: %m", install->targets[i]);
        route_close(&route);
        if (code)
            return code;
    }
    flush_folders(install);
    return DTF_OK;
}

static bool undo_step(const struct install *install, size_t index)
{
    const struct install_step *step = &install->steps[index];
    struct route route;
    bool reached = route_open(&route, install->root, install->targets[index], NULL);
    int folder = route.folders[route.last];
    const char *name = route.parts[route.last];
    bool restored = true;
    if (step->saved)
        restored = reached && renameat(install->staging, saved_name(index).text, folder, name) == 0;
    else if (step->placed && reached)
        unlinkat(folder, name, 0);
    for (unsigned depth = route.last + 1; depth-- > 0;) {
        if (step->made_folders & (1U << depth))
            unlinkat(route.folders[depth], route.parts[depth], AT_REMOVEDIR);
    }
    route_close(&route);
    return restored;
}

bool install_undo(const struct install *install)
{
    bool restored = true;
    for (size_t i = install->count; i-- > 0;)
        restored &= undo_step(install, i);
    return restored;
}

void install_clear_staging(int staging, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        unlinkat(staging, install_staged_name(i).text, 0);
        unlinkat(staging, saved_name(i).text, 0);
    }
}
