/* Why a number of operations fail together. Each holds the cause until it has completed. Every function needs
 * the lock. */
#ifndef DTF_CONTROL_TRANSFER_CAUSE_H
#define DTF_CONTROL_TRANSFER_CAUSE_H

#include <dtf/error.h>

#include <stddef.h>

/* In the message of an error that only follows from another. It is text so that it survives every wire. */
#define DERIVED_MARK "[_Derived_]"

struct cause {
    size_t holders;
    dtf_code code;
    const char *message;
};

/* With one holder. Never NULL: without memory, it is a cause that says so. */
struct cause *cause_create(const dtf_error *error);
struct cause *cause_hold(struct cause *cause);

/* NULL is harmless. */
void cause_release(struct cause *cause);

/* Returns the code. */
dtf_code cause_explain(const struct cause *cause, dtf_error *error);

#endif
