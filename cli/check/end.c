#include "end.h"

#include "base/macros.h"
#include "base/silence.h"
#include "cli/message.h"
#include "cli/setup.h"

#include <netdb.h>
#include <string.h>
#include <unistd.h>

#define RDMA_PLUGIN "libdtf_rdma.so"
#define UNKNOWN_ADDRESS "127.0.0.1:0"

static dtf_code read_address(struct end *end, dtf_error *error)
{
    const char *text = end->side == LISTENER ? end->options->listen : end->options->peer;
    long port = setup_port(text);
    long least = end->side == LISTENER ? 0 : 1;
    long most = end->side == LISTENER ? UINT16_MAX - PORT_PERFTEST : UINT16_MAX;
    if (port < least || port > most)
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "%s takes HOST:PORT with a port from %ld to %ld, not " QUOTED,
                    end->side == LISTENER ? "--listen" : "--peer", least, most, text);
    int length = (int)(strrchr(text, ':') - text);
    bool bracketed = text[0] == '[' && text[length - 1] == ']';
    snprintf(end->listener_host, sizeof end->listener_host, "%.*s", length - 2 * bracketed, text + bracketed);
    end->first_port = (uint16_t)port;
    return DTF_OK;
}

static void format_ip(const void *address, socklen_t size, char text[ADDRESS_MAX_HOST + 1])
{
    getnameinfo(address, size, text, ADDRESS_MAX_HOST + 1, NULL, 0, NI_NUMERICHOST);
}

/* The caller's own address is the source of its route to the listener. Connecting by UDP sends nothing. */
static dtf_code find_route(struct end *end, dtf_error *error)
{
    struct addrinfo *found;
    int failure = getaddrinfo(end->listener_host, "1", &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    if (failure)
        return FAIL(error, DTF_UNAVAILABLE, "resolve " QUOTED ": %s", end->listener_host,
                    gai_strerror(failure));
    /* Most releases of perftest connect only over IPv4. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *each = found->ai_next; each && chosen->ai_family != AF_INET;
         each = each->ai_next)
        if (each->ai_family == AF_INET)
            chosen = each;
    format_ip(chosen->ai_addr, chosen->ai_addrlen, end->listener_ip);
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    dtf_code code = DTF_OK;
    int fd = socket(chosen->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, chosen->ai_addr, chosen->ai_addrlen) ||
        getsockname(fd, (struct sockaddr *)&own, &size))
        code = FAIL(error, DTF_UNAVAILABLE, "find a route to %s: %m", end->listener_ip);
    else
        format_ip(&own, size, end->own_host);
    if (fd >= 0)
        close(fd);
    freeaddrinfo(found);
    return code;
}

static dtf_code read_config(struct end *end, const char *path, dtf_error *error)
{
    /* The library names a config's faults best. */
    dtf_config *config;
    if (dtf_config_read(path, &config, error))
        return error->code = DTF_INVALID_ARGUMENT;
    dtf_config_free(config);
    json_error_t fault;
    json_t *root = json_load_file(path, 0, &fault);
    if (!root)
        return FAIL(error, DTF_INVALID_ARGUMENT, "read " QUOTED ": check needs a regular file in plain UTF-8",
                    path);
    static const char *const keys[] = {"admit", "token_file", "tls"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(end->credentials, keys[i], json_object_get(root, keys[i]));
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(root, "transports"), i, entry) {
        const char *plugin = json_string_value(json_object_get(entry, "plugin"));
        if (plugin && strstr(plugin, RDMA_PLUGIN)) {
            json_object_update(end->plugin, entry);
            break;
        }
    }
    json_decref(root);
    return DTF_OK;
}

dtf_code end_open(struct end *end, const struct options *options, dtf_error *error)
{
    *end = (struct end){.options = options,
                        .side = options->listen ? LISTENER : CALLER,
                        .credentials = json_object(),
                        .plugin = json_pack("{ss}", "plugin", RDMA_PLUGIN)};
    if (read_address(end, error) || (options->config && read_config(end, options->config, error)))
        return error->code;
    if (end->side == CALLER)
        return find_route(end, error);
    memcpy(end->own_host, end->listener_host, sizeof end->own_host);
    return DTF_OK;
}

void end_close(struct end *end)
{
    json_decref(end->credentials);
    json_decref(end->plugin);
}

uint16_t end_port(const struct end *end, enum port_use use)
{
    return end->first_port ? (uint16_t)(end->first_port + use) : 0;
}

dtf_code end_config(const struct end *end, enum port_use use, const char *other, dtf_config **config,
                    dtf_error *error)
{
    /* The channel's caller doesn't listen, so that it needs no open port. */
    bool listens = end->side == LISTENER || use == PORT_RDMA;
    char own[ADDRESS_SIZE] = UNKNOWN_ADDRESS;
    if (listens)
        address_format(end->own_host, end->side == LISTENER ? end_port(end, use) : 0, own);
    json_t *root = json_pack("{s{s[s]s[s]} ss ss so sb si}", "cluster", side_name(end->side), own,
                             side_name(side_other(end->side)), other ? other : UNKNOWN_ADDRESS, "task",
                             side_task(end->side), "coordinator", side_task(LISTENER), "transports",
                             use == PORT_RDMA ? json_pack("[O]", end->plugin) : json_array(), "fallback",
                             use != PORT_RDMA, "peer_timeout_ms",
                             MAX(end->options->timeout_ms, SILENCE_LEAST_TIMEOUT_MS));
    json_object_update(root, end->credentials);
    *config = NULL;
    if (setup_parse(root, config, error))
        return error->code;
    dtf_config_set_listening(*config, listens);
    if (setup_credentials(end->options, *config, error) == DTF_OK)
        return DTF_OK;
    dtf_config_free(*config);
    *config = NULL;
    return error->code;
}

dtf_code end_start_node(const struct end *end, enum port_use use, const char *other, dtf_node **node,
                        dtf_error *error)
{
    dtf_config *config;
    bool failed = end_config(end, use, other, &config, error) || dtf_node_create(config, node, error) ||
                  dtf_node_start(*node, error);
    dtf_config_free(config);
    return failed ? error->code : DTF_OK;
}
