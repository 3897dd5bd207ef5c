/* What the members of a group must agree on in one collective. */
#ifndef DTF_CONTROL_COLLECTIVE_SIGNATURE_H
#define DTF_CONTROL_COLLECTIVE_SIGNATURE_H

#include <dtf/collective.h>

/* The values are those of TensorFlow's CollectiveType. */
enum collective_type {
    COLLECTIVE_ALL_REDUCE = 0,
    COLLECTIVE_BROADCAST = 1
};

struct signature {
    enum collective_type type;
    dtf_reduction reduction; /* 0 in a broadcast. */
    uint32_t root;           /* 0 in an all-reduce. */
    dtf_dtype dtype;
    uint32_t rank;
    const int64_t *shape;
};

/* "all-reduce" or "broadcast". */
const char *signature_operation(const struct signature *signature);

/* For a pair that has no reduce_function. */
dtf_code signature_refuse_reduction(dtf_reduction reduction, dtf_dtype dtype, dtf_error *error);

uint64_t signature_hash(const struct signature *signature, uint64_t seed);

/* Fails with DTF_INVALID_ARGUMENT, and the first thing that differs. */
dtf_code signature_compare(const struct signature *first, const char *first_task,
                           const struct signature *second, const char *second_task, dtf_error *error);

#endif
