/* What C lacks. */
#ifndef DTF_BASE_MACROS_H
#define DTF_BASE_MACROS_H

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* For a function that shrinks to little once its arguments are known. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* For an entry to the path of every small tensor. All that it calls is inlined, unless OUT_OF_LINE. */
#define HOT_PATH __attribute__((flatten))
#define OUT_OF_LINE __attribute__((noinline))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#endif
