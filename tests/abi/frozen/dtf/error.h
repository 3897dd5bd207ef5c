/* The one error type of the node API and the plugin ABI. */
#ifndef DTF_ERROR_H
#define DTF_ERROR_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DTF_EXPORT __attribute__((visibility("default")))

/* The values are gRPC's status codes. */
typedef enum dtf_code {
    DTF_OK = 0,
    DTF_CANCELLED = 1,
    DTF_UNKNOWN = 2,
    DTF_INVALID_ARGUMENT = 3,
    DTF_DEADLINE_EXCEEDED = 4,
    DTF_NOT_FOUND = 5,
    DTF_ALREADY_EXISTS = 6,
    DTF_PERMISSION_DENIED = 7,
    DTF_RESOURCE_EXHAUSTED = 8,
    DTF_FAILED_PRECONDITION = 9,
    DTF_ABORTED = 10,
    DTF_OUT_OF_RANGE = 11,
    DTF_UNIMPLEMENTED = 12,
    DTF_INTERNAL = 13,
    DTF_UNAVAILABLE = 14,
    DTF_DATA_LOSS = 15,
    DTF_UNAUTHENTICATED = 16
} dtf_code;

#define DTF_ERROR_MESSAGE_SIZE 1020

/* A function that can fail returns the code, and fills its last parameter, which may be NULL, only when it
 * fails. A callback gets NULL for success; the error that it gets is valid until it returns. */
typedef struct dtf_error {
    dtf_code code;
    /* One line: the operation, the device or peer, the cause and, where there is one, the remedy. */
    char message[DTF_ERROR_MESSAGE_SIZE];
} dtf_error;

/* Whether an operation failed only because its step was ended. Its code and the end of its message are then
 * those of the root cause. False for NULL. It is libdtf's, so a plugin can't call it. */
DTF_EXPORT bool dtf_error_is_derived(const dtf_error *error);

#ifdef __cplusplus
}
#endif

#endif
