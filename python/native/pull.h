/* A subscriber's pull: one version, from opening it to closing it. */
#ifndef DTF_PYTHON_PULL_H
#define DTF_PYTHON_PULL_H

#include <Python.h>

PyObject *pull_version(PyObject *module, PyObject *args);

#endif
