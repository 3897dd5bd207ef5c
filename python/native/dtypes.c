#include "python/native/dtypes.h"

#include "base/macros.h"

static const struct {
    dtf_dtype dtype;
    enum dlpack_type type;
    const char *name;
} dtypes[] = {
    {DTF_FLOAT32, DLPACK_FLOAT, "float32"},
    {DTF_BFLOAT16, DLPACK_BFLOAT, "bfloat16"},
    {DTF_FLOAT16, DLPACK_FLOAT, "float16"},
    {DTF_FLOAT64, DLPACK_FLOAT, "float64"},
    {DTF_INT8, DLPACK_INT, "int8"},
    {DTF_INT16, DLPACK_INT, "int16"},
    {DTF_INT32, DLPACK_INT, "int32"},
    {DTF_INT64, DLPACK_INT, "int64"},
    {DTF_UINT8, DLPACK_UINT, "uint8"},
    {DTF_UINT16, DLPACK_UINT, "uint16"},
    {DTF_UINT32, DLPACK_UINT, "uint32"},
    {DTF_UINT64, DLPACK_UINT, "uint64"},
    {DTF_BOOL, DLPACK_BOOL, "bool"},
    {DTF_COMPLEX64, DLPACK_COMPLEX, "complex64"},
    {DTF_COMPLEX128, DLPACK_COMPLEX, "complex128"},
    {DTF_FLOAT8_E4M3FN, DLPACK_E4M3FN, "float8_e4m3fn"},
    {DTF_FLOAT8_E4M3FNUZ, DLPACK_E4M3FNUZ, "float8_e4m3fnuz"},
    {DTF_FLOAT8_E5M2, DLPACK_E5M2, "float8_e5m2"},
    {DTF_FLOAT8_E5M2FNUZ, DLPACK_E5M2FNUZ, "float8_e5m2fnuz"},
    {DTF_FLOAT8_E8M0, DLPACK_E8M0FNU, "float8_e8m0fnu"},
};

dtf_dtype dtype_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return dtypes[i].dtype;
    return DTF_DTYPE_INVALID;
}

dtf_dtype dtype_of_dlpack(const struct dlpack_tensor *tensor)
{
    for (size_t i = 0; tensor->lanes == 1 && i < COUNT_OF(dtypes); i++)
        if (dtypes[i].type == tensor->type && dtf_dtype_bits(dtypes[i].dtype) == tensor->bits)
            return dtypes[i].dtype;
    return DTF_DTYPE_INVALID;
}

PyObject *layout_of(const dtf_tensor *tensor)
{
    const char *name = NULL;
    for (size_t i = 0; !name && i < COUNT_OF(dtypes); i++)
        if (dtypes[i].dtype == tensor->dtype)
            name = dtypes[i].name;
    PyObject *shape = PyTuple_New(tensor->rank);
    for (uint32_t i = 0; shape && i < tensor->rank; i++) {
        PyObject *length = PyLong_FromLongLong(tensor->shape[i]);
        if (!length || PyTuple_SetItem(shape, i, length) != 0)
            Py_CLEAR(shape);
    }
    return Py_BuildValue("zN", name, shape);
}

struct dlpack_tensor *dlpack_open(PyObject *capsule, uint64_t *flags)
{
    *flags = 0;
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        return PyCapsule_GetPointer(capsule, DLPACK_CAPSULE);
    if (!PyCapsule_IsValid(capsule, DLPACK_VERSIONED_CAPSULE))
        return NULL;
    struct dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_CAPSULE);
    if (versioned->major != DLPACK_MAJOR)
        return NULL;
    *flags = versioned->flags;
    return &versioned->tensor;
}

PyObject *dlpack_set_dtype(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule;
    const char *name;
    if (!PyArg_ParseTuple(args, "Os", &capsule, &name))
        return NULL;
    uint64_t flags;
    struct dlpack_tensor *tensor = dlpack_open(capsule, &flags);
    for (size_t i = 0; tensor && i < COUNT_OF(dtypes); i++) {
        if (strcmp(dtypes[i].name, name) == 0) {
            tensor->type = (uint8_t)dtypes[i].type;
            return Py_NewRef(capsule);
        }
    }
    return PyErr_Format(PyExc_BufferError, "%s can't be exported by DLPack", name);
}
