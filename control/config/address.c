/* "HOST:PORT". */
#include "control/config/config_private.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define HOST_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static bool is_host_name(const char *host)
{
    return host[0] && host[strspn(host, HOST_NAME_CHARACTERS)] == '\0';
}

/* With or without a zone, as in fe80::1%ib0. */
static bool is_ipv6(const char *host)
{
    char literal[INET6_ADDRSTRLEN];
    size_t length = strcspn(host, "%");
    if (length >= sizeof literal || (host[length] && !is_host_name(host + length + 1)))
        return false;
    memcpy(literal, host, length);
    literal[length] = '\0';
    struct in6_addr address;
    return inet_pton(AF_INET6, literal, &address) == 1;
}

/* Returns what is wrong, or NULL. */
static const char *read_host(struct span text, bool needs_brackets, char host[ADDRESS_MAX_HOST + 1])
{
    bool bracketed = text.length >= 2 && text.start[0] == '[' && text.start[text.length - 1] == ']';
    if (bracketed)
        text = (struct span){text.length - 2, text.start + 1};
    if (text.length == 0)
        return "has no host";
    if (text.length > ADDRESS_MAX_HOST)
        return "has a host name that is too long";
    memcpy(host, text.start, (size_t)text.length);
    host[text.length] = '\0';
    if (is_ipv6(host))
        return bracketed || !needs_brackets ? NULL : "needs brackets around its IPv6 address";
    if (bracketed)
        return "has no IPv6 address in its brackets";
    return is_host_name(host) ? NULL : "has no valid host";
}

static const char *read_address(struct span text, struct config_address *address)
{
    if (memmem(text.start, (size_t)text.length, "://", 3))
        return "must not start with a scheme";
    const char *end = text.start + text.length;
    const char *colon = memrchr(text.start, ':', (size_t)text.length);
    uint32_t port;
    if (!colon || !span_to_number(span_trimmed(colon + 1, (size_t)(end - colon - 1)), UINT16_MAX, &port))
        return "has no valid port (0 to 65535)";
    address->port = (uint16_t)port;
    return read_host(span_trimmed(text.start, (size_t)(colon - text.start)), true, address->host);
}

dtf_code config_parse_address(const char *text, struct config_address *address, dtf_error *error)
{
    const char *fault = read_address(span_of(text), address);
    if (fault)
        return config_invalid(error, "address \"%.300s\" %s; write HOST:PORT or [IPV6]:PORT", text, fault);
    address_format(address->host, address->port, address->text);
    return DTF_OK;
}

dtf_code config_parse_host(const char *text, char host[ADDRESS_MAX_HOST + 1], dtf_error *error)
{
    if (read_host(span_of(text), false, host))
        return config_invalid(error, "\"%.300s\" is no host; write a name or an IP address, without a port",
                              text);
    return DTF_OK;
}
