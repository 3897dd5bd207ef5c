/* The arithmetic of an all-reduce. */
#ifndef DTF_CONTROL_COLLECTIVE_REDUCE_H
#define DTF_CONTROL_COLLECTIVE_REDUCE_H

#include <dtf/collective.h>

/* Combines `count` pairs of elements, at any alignment. `result` is `left`, `right`, or apart from both. */
typedef void (*reduce_fn)(void *result, const void *left, const void *right, size_t count);

/* NULL for a dtype or a reduction that there is none for. */
reduce_fn reduce_function(dtf_dtype dtype, dtf_reduction reduction);

#endif
