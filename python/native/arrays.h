/* The caller's arrays as dtf's tensors. They live in a capsule, which keeps their memory alive. Only the
 * functions that Python calls need the GIL. */
#ifndef DTF_PYTHON_ARRAYS_H
#define DTF_PYTHON_ARRAYS_H

#include <Python.h>

#include <dtf/model.h>

/* Where the elements of a tensor are. */
struct elements {
    char *first;
    const int64_t *strides; /* NULL if they are dense and in row-major order. */
    int64_t stride_bytes;   /* What a stride of 1 is. */
};

struct arrays {
    PyObject *capsule; /* Its own, so this is no reference. */
    PyObject *sources;
    size_t count;
    const char **names;
    dtf_tensor *tensors; /* The data of one that is not dense is NULL, until it is given a place. */
    struct elements *elements;
    dtf_shard *shards; /* NULL if no tensor is one. */
    char *staging;
};

/* Memory that dense tensors fill without a gap. Tied tensors are in the same one. */
struct extent {
    char *data;
    size_t size;
};

/* For "O&": gives a struct arrays, or NULL for None. */
int arrays_convert(PyObject *capsule, void *arrays);

/* Sorted by address, to be freed by the caller. NULL if memory ran out. */
struct extent *arrays_extents(const struct arrays *arrays, size_t *count);

/* The one among them that has that byte, or NULL. */
struct extent *extents_find(struct extent *extents, size_t count, const void *data);

/* Copies the elements of a tensor that is not dense to its `data`. */
void arrays_gather(const struct arrays *arrays, size_t index);

/* Gives the tensors that are not dense a place, and with `gather` copies their elements there. */
dtf_code arrays_stage(struct arrays *arrays, bool gather, dtf_error *error);
/* Frees those places. With `scatter`, and unless `error` has a failure already, it first copies them to the
 * elements, and fails if tensors that share memory then differ. */
void arrays_unstage(struct arrays *arrays, bool scatter, dtf_error *error);

PyObject *arrays_view(PyObject *module, PyObject *args);
PyObject *arrays_layouts(PyObject *module, PyObject *args);

#endif
