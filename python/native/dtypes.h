/* The dtypes that Python's arrays and dtf share, by dtf's number, DLPack's code and NumPy's name. */
#ifndef DTF_PYTHON_DTYPES_H
#define DTF_PYTHON_DTYPES_H

#include <Python.h>

#include "python/native/exchange.h"

#include <dtf/tensor.h>

/* Both give DTF_DTYPE_INVALID for any other type. */
dtf_dtype dtype_named(const char *name);
dtf_dtype dtype_of_dlpack(const struct dlpack_tensor *tensor);

/* The tuple (dtype's name, shape). The name is None for a dtype that arrays lack. */
PyObject *layout_of(const dtf_tensor *tensor);

/* The tensor in a capsule of either of DLPack's kinds, or NULL. Raises nothing. */
struct dlpack_tensor *dlpack_open(PyObject *capsule, uint64_t *flags);

PyObject *dlpack_set_dtype(PyObject *module, PyObject *args);

#endif
