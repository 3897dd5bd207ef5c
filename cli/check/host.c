#include "host.h"

#include "base/macros.h"
#include "channel.h"

#include <dtf/diagnose.h>

#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#define MAX_FACT 1024
#define ATTEMPTS_PER_TIMEOUT 4

__attribute__((format(printf, 3, 4))) static void add(json_t *facts, const char *label, const char *format,
                                                      ...)
{
    char text[MAX_FACT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_object_set_new(facts, label, channel_text(text));
}

struct line {
    char text[128];
};

/* The value in the file's first line that starts with `key`, or "-". */
static struct line read_line(const char *folder, const char *name, const char *key)
{
    char path[PATH_MAX], text[MAX_FACT];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct line line = {"-"};
    FILE *file = fopen(path, "re");
    if (!file)
        return line;
    while (fgets(text, sizeof text, file))
        if (strncmp(text, key, strlen(key)) == 0) {
            const char *value = text + strlen(key);
            value += strspn(value, " \t:=\"");
            int length = (int)strcspn(value, "\"\n");
            if (length > 0)
                snprintf(line.text, sizeof line.text, "%.*s", length, value);
            break;
        }
    fclose(file);
    return line;
}

static void add_card(json_t *facts, const char *folder)
{
    static const struct {
        const char *label, *file, *key;
    } fields[] = {{"driver", "device/uevent", "DRIVER"},
                  {"version", "device/driver/module/version", ""},
                  {"firmware", "fw_ver", ""},
                  {"PCI ID", "device/uevent", "PCI_ID"},
                  {"board", "board_id", ""},
                  {"NUMA node", "device/numa_node", ""},
                  {"software device on", "parent", ""}};
    char text[COUNT_OF(fields) * (sizeof(struct line) + 32)] = "-";
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct line value = read_line(folder, fields[i].file, fields[i].key);
        if (strcmp(value.text, "-") != 0)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%s %s", used ? ", " : "",
                                     fields[i].label, value.text);
    }
    add(facts, strrchr(folder, '/') + 1, "%s", text);
}

static void add_cards(json_t *facts)
{
    glob_t found = {0};
    glob("/sys/class/infiniband/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_card(facts, found.gl_pathv[i]);
    globfree(&found);
}

static void add_limit(json_t *facts, const char *label, int resource, rlim_t unit)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return;
    if (limit.rlim_cur == RLIM_INFINITY)
        add(facts, label, "unlimited");
    else
        add(facts, label, "%llu", (unsigned long long)(limit.rlim_cur / unit));
}

json_t *host_describe(const struct end *end)
{
    json_t *facts = json_object();
    struct utsname system = {0};
    uname(&system);
    add(facts, "dtf", "%s", dtf_version());
    add(facts, "Kernel", "%s %s", system.release, system.machine);
    add(facts, "Distribution", "%s", read_line("/etc", "os-release", "PRETTY_NAME").text);
    add(facts, "Processor", "%s, %ld online", read_line("/proc", "cpuinfo", "model name").text,
        sysconf(_SC_NPROCESSORS_ONLN));
    add(facts, "Memory", "%s", read_line("/proc", "meminfo", "MemTotal").text);
    add(facts, "User", "%s", geteuid() == 0 ? "root" : "not root");
    add_limit(facts, "ulimit -l", RLIMIT_MEMLOCK, KIB);
    add_limit(facts, "ulimit -n", RLIMIT_NOFILE, 1);
    add_limit(facts, "ulimit -v", RLIMIT_AS, KIB);
    const char *devices = getenv("DTF_DEVICES");
    if (devices && devices[0])
        add(facts, "DTF_DEVICES", "%s", devices);
    char *plugin = json_dumps(end->plugin, 0);
    add(facts, "Transport", "%s", plugin ? plugin : "-");
    free(plugin);
    add_cards(facts);
    json_t *description = json_pack("{so}", "facts", facts);
    host_diagnose(description, end, NULL);
    return description;
}

void host_diagnose(json_t *description, const struct end *end, const char *peer)
{
    dtf_config *config;
    dtf_error error;
    char *text = NULL;
    uint64_t timeout_ms = (uint64_t)end->options->timeout_ms / ATTEMPTS_PER_TIMEOUT + 1;
    if (end_config(end, PORT_RDMA, peer, &config, &error) ||
        dtf_diagnose_json(config, peer ? side_task(side_other(end->side)) : NULL, timeout_ms, &text, &error))
        add(json_object_get(description, "facts"), "Diagnosis", "%s", error.message);
    else
        json_object_set_new(description, "diagnosis", json_loads(text, 0, NULL));
    free(text);
    dtf_config_free(config);
}
