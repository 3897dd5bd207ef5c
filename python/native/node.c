#include "python/native/node.h"

#include "python/native/call.h"
#include "python/native/pins.h"
#include "python/native/versions.h"

#define CAPSULE "dtf.node"

int node_convert(PyObject *capsule, void *node)
{
    return (*(struct node **)node = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static void destroy(PyObject *capsule)
{
    struct node *node = PyCapsule_GetPointer(capsule, CAPSULE);
    /* A forked child lacks the snapshots' pages, and may have mapped others in their place. */
    if (node->pid != getpid())
        return;
    PyThreadState *thread = PyEval_SaveThread();
    dtf_node_destroy(node->dtf);
    PyEval_RestoreThread(thread);
    versions_destroy(node->versions);
    pins_destroy(node->pins);
    Py_XDECREF(node->abandoned);
    free(node);
}

static PyObject *new_capsule(struct node **created)
{
    struct node *node = *created = calloc(1, sizeof *node);
    if (!node || !(node->capsule = PyCapsule_New(node, CAPSULE, destroy))) {
        free(node);
        PyErr_NoMemory();
        return NULL;
    }
    node->pid = getpid();
    if ((node->versions = versions_create()) && (node->pins = pins_create()) &&
        (node->abandoned = PyList_New(0)))
        return node->capsule;
    Py_DECREF(node->capsule);
    return PyErr_NoMemory();
}

PyObject *node_check_config(PyObject *module, PyObject *args)
{
    (void)module;
    const char *json;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &json, &size))
        return NULL;
    dtf_config *config;
    dtf_error error;
    if (dtf_config_parse(json, (size_t)size, &config, &error) != DTF_OK)
        return raise_error(&error);
    dtf_config_free(config);
    return Py_NewRef(Py_None);
}

static void start(struct node *node, const char *json, bool listening, bool relaying, dtf_error *error)
{
    dtf_config *config;
    if (dtf_config_parse(json, strlen(json), &config, error) != DTF_OK)
        return;
    dtf_config_set_listening(config, listening);
    dtf_config_set_relaying(config, relaying);
    if (dtf_node_create(config, &node->dtf, error) == DTF_OK)
        dtf_node_start(node->dtf, error);
    dtf_config_free(config);
}

PyObject *node_create(PyObject *module, PyObject *args)
{
    (void)module;
    const char *json;
    int listening, relaying;
    struct node *node;
    PyObject *capsule =
        PyArg_ParseTuple(args, "spp", &json, &listening, &relaying) ? new_capsule(&node) : NULL;
    if (!capsule)
        return NULL;
    struct call call;
    call_begin(&call, node);
    start(node, json, listening, relaying, &call.error);
    PyObject *result =
        call_end(&call) ? Py_BuildValue("Ozz", capsule, dtf_node_address(node->dtf), dtf_node_task(node->dtf))
                        : NULL;
    Py_DECREF(capsule);
    return result;
}

PyObject *node_stats(PyObject *module, PyObject *args)
{
    (void)module;
    struct node *node;
    if (!PyArg_ParseTuple(args, "O&", node_convert, &node))
        return NULL;
    char *json = NULL;
    struct call call;
    call_begin(&call, node);
    dtf_stats_json(node->dtf, NULL, 0, &json, &call.error);
    PyObject *result = call_end(&call) ? PyBytes_FromString(json) : NULL;
    free(json);
    return result;
}

PyObject *node_stop(PyObject *module, PyObject *args)
{
    (void)module;
    struct node *node;
    if (!PyArg_ParseTuple(args, "O&", node_convert, &node))
        return NULL;
    node->closed = true;
    /* Leaving the group first lets the others finish the collectives that this member has finished. */
    dtf_group *group = node->collectives == 0 ? node->group : NULL;
    node->group = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dtf_group_destroy(group);
    dtf_node_stop(node->dtf);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}
