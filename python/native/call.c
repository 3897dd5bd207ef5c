#include "python/native/call.h"

#include "base/clock.h"
#include "base/error.h"

static PyObject *raise_from(const char *factory, const dtf_error *error)
{
    PyObject *errors = PyImport_ImportModule("dtf._errors");
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, factory, "iy", (int)error->code, error->message) : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_error(const dtf_error *error)
{
    return raise_from("from_library", error);
}

void call_begin(struct call *call, struct node *node)
{
    call->node = node;
    call->error.code = DTF_OK;
    call->checked_at = clock_now();
    call->interrupted = false;
    call->thread = PyEval_SaveThread();
}

bool call_goes_on(void *context)
{
    struct call *call = context;
    if (!call->interrupted && !call->node->closed &&
        clock_now() - call->checked_at >= CALL_STEP_MS * NS_PER_MS) {
        PyEval_RestoreThread(call->thread);
        call->interrupted = PyErr_CheckSignals() != 0;
        call->thread = PyEval_SaveThread();
        call->checked_at = clock_now();
    }
    if (!call->interrupted && !call->node->closed)
        return true;
    error_format(&call->error, DTF_CANCELLED, "cancelled");
    return false;
}

bool call_end(struct call *call)
{
    PyEval_RestoreThread(call->thread);
    if (!call->interrupted && call->error.code != DTF_OK)
        raise_from(call->node->closed ? "from_closing" : "from_library", &call->error);
    return !call->interrupted && call->error.code == DTF_OK;
}
