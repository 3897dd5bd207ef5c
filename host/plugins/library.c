#include "host/plugins/library.h"

#include "base/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_PROBED_ABI_VERSION 99
#define NO_RDMA_CORE "this machine lacks libibverbs or librdmacm of rdma-core 35 or later"
#define INSTALL_RDMA_CORE "sudo apt-get install librdmacm1 ibverbs-providers  # or: dnf install librdmacm"
/* dtf_plugin_ops may grow. A plugin with the first, shorter version still loads. */
#define FIRST_OPS_SIZE (offsetof(dtf_plugin_ops, plugin_counters) + sizeof(void (*)(void)))

static const char anchor = 0; /* Its address tells which library holds this code. */

static dtf_code resolve(const char *plugin, char path[PATH_MAX], dtf_error *error)
{
    int length;
    if (strchr(plugin, '/')) {
        length = snprintf(path, PATH_MAX, "%s", plugin);
    } else {
        Dl_info self;
        const char *slash = dladdr(&anchor, &self) && self.dli_fname ? strrchr(self.dli_fname, '/') : NULL;
        if (!slash)
            return error_set(error, DTF_INVALID_ARGUMENT,
                             "load plugin %s: dtf's own folder is unknown; give the plugin's full path",
                             plugin);
        length = snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - self.dli_fname), self.dli_fname, plugin);
    }
    if (length < 0 || length >= PATH_MAX)
        return error_set(error, DTF_INVALID_ARGUMENT, "load plugin %.200s...: the path is too long", plugin);
    return DTF_OK;
}

/* dlopen() hangs on a pipe, and raises SIGBUS on a truncated library. */
static const char *fault_of_file(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return "it is not a regular file";
    ElfW(Ehdr) header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return "it is not a shared library";
    if (header.e_phentsize != sizeof(ElfW(Phdr)))
        return "it was built for another kind of machine";
    uint64_t size = (uint64_t)status.st_size;
    for (size_t i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        if (pread(fd, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) !=
                sizeof segment ||
            (segment.p_type == PT_LOAD &&
             (segment.p_offset > size || segment.p_filesz > size - segment.p_offset)))
            return "the file is truncated";
    }
    return NULL;
}

static dtf_code not_a_plugin(const char *path, const char *fault, dtf_error *error)
{
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "load plugin %s: not a dtf plugin: %s; name one such as libdtf_rdma.so", path, fault);
}

static dtf_code check_file(const char *plugin, const char *path, dtf_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT)
        return error_set(
            error, DTF_INVALID_ARGUMENT,
            "load plugin %s: not found: %s does not exist; give a plugin's path, or the name of one "
            "beside dtf's own library",
            plugin, path);
    if (fd < 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "load plugin %s: %m", path);
    const char *fault = fault_of_file(fd);
    close(fd);
    return fault ? not_a_plugin(path, fault, error) : DTF_OK;
}

static void *find_entry(void *handle, int version)
{
    char symbol[sizeof DTF_PLUGIN_SYMBOL_PREFIX + 16];
    snprintf(symbol, sizeof symbol, DTF_PLUGIN_SYMBOL_PREFIX "%d", version);
    return dlsym(handle, symbol);
}

static bool is_complete(const dtf_plugin_ops *ops)
{
    return ops && ops->struct_size >= FIRST_OPS_SIZE && ops->name && ops->name[0] &&
           strlen(ops->name) <= LIBRARY_MAX_NAME && ops->create && ops->destroy && ops->connect &&
           ops->accept && ops->finish && ops->close_peer && ops->fetch && ops->cancel && ops->reply &&
           ops->register_memory && ops->unregister_memory && ops->peer_counters && ops->plugin_counters;
}

static dtf_code find_ops(const char *path, struct library *library, dtf_error *error)
{
    void *entry = find_entry(library->handle, DTF_PLUGIN_ABI_VERSION);
    if (entry) {
        library->ops = ((const dtf_plugin_ops *(*)(void))entry)();
        return is_complete(library->ops) ? DTF_OK
                                         : not_a_plugin(path, "its table of operations is incomplete", error);
    }
    for (int version = MAX_PROBED_ABI_VERSION; version >= 0; version--)
        if (find_entry(library->handle, version))
            return error_set(
                error, DTF_INVALID_ARGUMENT,
                "load plugin %s: it has ABI version %d, and this dtf needs version %d; use the plugin "
                "of this release, or rebuild it against this release's <dtf/plugin.h>",
                path, version, DTF_PLUGIN_ABI_VERSION);
    return not_a_plugin(path, "it exports no " DTF_PLUGIN_SYMBOL_PREFIX "* symbol", error);
}

static dtf_code refuse_rdma(const dtf_plugin_setup *setup, dtf_plugin **plugin, dtf_error *error)
{
    (void)setup, (void)plugin;
    return error_set(error, DTF_UNAVAILABLE, NO_RDMA_CORE "; " INSTALL_RDMA_CORE);
}

static char *survey_without_rdma_core(const dtf_plugin_setup *setup)
{
    (void)setup;
    return strdup("{\"devices\": [], \"findings\": [{\"id\": \"no_rdma_core\", \"severity\": \"error\", "
                  "\"problem\": \"" NO_RDMA_CORE "\", \"remedy\": \"" INSTALL_RDMA_CORE "\"}]}");
}

/* A wheel has the plugin, but leaves rdma-core to the system. A host without it is a host without a device.
 */
static const dtf_plugin_ops without_rdma_core = {.struct_size = sizeof without_rdma_core,
                                                 .name = "rdma",
                                                 .create = refuse_rdma,
                                                 .survey = survey_without_rdma_core};

static bool lacks_rdma_core(const char *plugin, const char *cause)
{
    return strcmp(plugin, "libdtf_rdma.so") == 0 &&
           (strstr(cause, "libibverbs.so") || strstr(cause, "librdmacm.so"));
}

dtf_code library_open(const char *plugin, struct library *library, dtf_error *error)
{
    *library = (struct library){0};
    char path[PATH_MAX];
    dtf_code code = resolve(plugin, path, error);
    if (code == DTF_OK)
        code = check_file(plugin, path, error);
    if (code != DTF_OK)
        return code;

    /* Never unloaded: libibverbs' providers register themselves with it for the life of the process. */
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const char *cause = library->handle ? NULL : dlerror();
    if (cause && lacks_rdma_core(plugin, cause)) {
        library->ops = &without_rdma_core;
        return DTF_OK;
    }
    if (!library->handle)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "load plugin %s: %s; `ldd` on it shows whether a library that it needs is missing",
                         path, cause);
    code = find_ops(path, library, error);
    if (code != DTF_OK)
        library_close(library);
    return code;
}

void library_close(struct library *library)
{
    if (library->handle)
        dlclose(library->handle);
    *library = (struct library){0};
}
