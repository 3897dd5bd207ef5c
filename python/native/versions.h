/* A publisher's versions, each with its snapshot or with the arrays that were lent for it. */
#ifndef DTF_PYTHON_VERSIONS_H
#define DTF_PYTHON_VERSIONS_H

#include <Python.h>

struct versions;

/* NULL if memory ran out. */
struct versions *versions_create(void);

/* With the GIL, once the node has been destroyed. NULL is harmless. */
void versions_destroy(struct versions *versions);

PyObject *versions_publish(PyObject *module, PyObject *args);
PyObject *versions_retire(PyObject *module, PyObject *args);

#endif
