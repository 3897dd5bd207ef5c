/* Questions to the kernel about this machine's addresses. They resolve names, so they block, but they send
 * nothing to the address. */
#ifndef DTF_CONTROL_RPC_ADDRESS_H
#define DTF_CONTROL_RPC_ADDRESS_H

#include <dtf/error.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether a server could bind the address. gRPC gives the reason why not only to its log. */
dtf_code address_check_free(const char *host, uint16_t port, dtf_error *error);

/* Whether `host` is one address of this machine's, which a wildcard is not. */
bool address_is_own(const char *host);

/* Whether `host` is an IP address, and not a name. Doesn't block. */
bool address_is_numeric(const char *host);

/* Whether `host` resolves, and only to loopback. */
bool address_is_loopback(const char *host);

/* Whether it does so though it is a machine's name, and neither an IP address nor a name for loopback. */
bool address_hides_machine(const char *host);

/* The IP address that packets to `host` would come from. */
bool address_towards(const char *host, char *own, size_t size);

#endif
