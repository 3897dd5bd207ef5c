#include "python/native/pull.h"

#include "base/error.h"
#include "python/native/dtypes.h"
#include "python/native/pins.h"

#define RECONNECT_MS 10000

/* A dict of each tensor's layout by its name. */
static PyObject *list_version(dtf_model_reader *reader)
{
    PyObject *layouts = PyDict_New();
    for (size_t i = 0; layouts && i < dtf_model_count(reader); i++) {
        const char *text = "";
        dtf_tensor tensor = {.struct_size = sizeof tensor};
        dtf_model_describe(reader, i, &text, &tensor, NULL);
        PyObject *name = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
        PyObject *layout = name ? layout_of(&tensor) : NULL;
        if (!layout || PyDict_SetItem(layouts, name, layout) != 0)
            Py_CLEAR(layouts);
        Py_XDECREF(layout);
        Py_XDECREF(name);
    }
    return layouts;
}

/* Returns the tensors' bytes. */
static size_t fill(dtf_model_reader *reader, struct arrays *arrays, struct call *call)
{
    size_t bytes = 0;
    dtf_model_part *parts = calloc(arrays->count + 1, sizeof *parts);
    if (!parts) {
        error_format(&call->error, DTF_RESOURCE_EXHAUSTED, "pull: out of memory");
    } else if (arrays_stage(arrays, false, &call->error) == DTF_OK) {
        for (size_t i = 0; i < arrays->count; i++) {
            const dtf_tensor *tensor = &arrays->tensors[i];
            parts[i] = (dtf_model_part){.name = arrays->names[i], .data = tensor->data, .size = tensor->size};
            bytes += tensor->size;
        }
        pins_fetch(reader, parts, arrays->count, call);
        arrays_unstage(arrays, true, &call->error);
    }
    free(parts);
    return bytes;
}

/* `prepare` checks the version, and gives the arrays for it and whether to register them. */
static PyObject *read_version(struct node *node, dtf_model_reader *reader, PyObject *prepare,
                              struct call *call)
{
    PyObject *plan = PyObject_CallFunction(prepare, "KKN", (unsigned long long)dtf_model_version(reader),
                                           (unsigned long long)dtf_model_run(reader), list_version(reader));
    PyObject *bytes = NULL;
    struct arrays *arrays;
    int to_register;
    if (plan && PyArg_ParseTuple(plan, "O&p", arrays_convert, &arrays, &to_register) &&
        (!to_register || pins_widen(node, arrays))) {
        call_begin(call, node);
        size_t size = fill(reader, arrays, call);
        bytes = call_end(call) ? PyLong_FromSize_t(size) : NULL;
    }
    Py_XDECREF(plan);
    return bytes;
}

PyObject *pull_version(PyObject *module, PyObject *args)
{
    (void)module;
    struct node *node;
    struct arrays *into;
    PyObject *prepare;
    struct call call;
    dtf_model_open_args source = {.struct_size = sizeof source,
                                  .reconnect_ms = RECONNECT_MS,
                                  .keep_going = call_goes_on,
                                  .context = &call};
    unsigned long long version, run, timeout_ms, stall_ms;
    int exact, wait, verify;
    if (!PyArg_ParseTuple(args, "O&ssO&OKKpppKK", node_convert, &node, &source.from, &source.model,
                          arrays_convert, &into, &prepare, &version, &run, &exact, &wait, &verify,
                          &timeout_ms, &stall_ms))
        return NULL;
    source.min_version = version;
    source.run = run;
    source.exact = exact;
    source.published_only = !wait;
    source.verify = verify;
    source.timeout_ms = timeout_ms;
    source.stall_ms = stall_ms;

    pins_narrow(node, into);
    dtf_model_reader *reader;
    call_begin(&call, node);
    bool is_open = dtf_model_open(node->dtf, &source, &reader, &call.error) == DTF_OK;
    PyObject *bytes = call_end(&call) ? read_version(node, reader, prepare, &call) : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dtf_model_close(is_open ? reader : NULL);
    PyEval_RestoreThread(thread);
    return bytes;
}
