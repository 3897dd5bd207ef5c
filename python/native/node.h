/* The node behind a Publisher, a Subscriber or a Node. It lives in a capsule, so closing only stops it, and
 * it is destroyed once no call and no received array refers to it. The GIL guards its fields. */
#ifndef DTF_PYTHON_NODE_H
#define DTF_PYTHON_NODE_H

#include <Python.h>

#include <dtf/dtf.h>

#include <stdatomic.h>

struct node {
    dtf_node *dtf;
    PyObject *capsule; /* Its own, so this is no reference. */
    pid_t pid;
    atomic_bool closed;

    struct versions *versions;
    struct pins *pins;
    dtf_group *group;
    unsigned collectives; /* Those that are using the group. */
    PyObject *abandoned;  /* A list of what interrupted sends may still use. */
};

/* For "O&": gives a struct node. */
int node_convert(PyObject *capsule, void *node);

/* dtf/_native.pyi has the signatures of these, and of the other functions that Python calls. */
PyObject *node_check_config(PyObject *module, PyObject *args);
PyObject *node_create(PyObject *module, PyObject *args);
PyObject *node_stats(PyObject *module, PyObject *args);
PyObject *node_stop(PyObject *module, PyObject *args);

#endif
