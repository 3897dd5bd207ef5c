/* Sends, receives and collectives. They use the asynchronous forms, which can be cancelled. */
#ifndef DTF_PYTHON_OPERATIONS_H
#define DTF_PYTHON_OPERATIONS_H

#include <Python.h>

PyObject *operation_send(PyObject *module, PyObject *args);
PyObject *operation_receive(PyObject *module, PyObject *args);
PyObject *operation_form_group(PyObject *module, PyObject *args);
PyObject *operation_all_reduce(PyObject *module, PyObject *args);
PyObject *operation_broadcast(PyObject *module, PyObject *args);

#endif
