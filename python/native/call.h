/* A call into libdtf that may block. It runs without the GIL, Ctrl-C ends it, and its error becomes an
 * exception. No thread of libdtf's ever takes the GIL. */
#ifndef DTF_PYTHON_CALL_H
#define DTF_PYTHON_CALL_H

#include "python/native/node.h"

/* How often a call that waits looks for signals. */
#define CALL_STEP_MS 50

struct call {
    struct node *node;
    dtf_error error; /* Its code is DTF_OK until the call fails. */

    PyThreadState *thread;
    uint64_t checked_at;
    bool interrupted; /* A signal's handler has raised an exception. */
};

/* Releases the GIL. */
void call_begin(struct call *call, struct node *node);

/* Runs the handlers of pending signals, now and then. False, with the call's error set, once one has raised
 * an exception or the node has been closed. It fits dtf_model_open_args.keep_going. */
bool call_goes_on(void *call);

/* Takes the GIL. False if it has raised an exception. */
bool call_end(struct call *call);

/* Raises one of dtf._errors, and returns NULL. */
PyObject *raise_error(const dtf_error *error);

#endif
