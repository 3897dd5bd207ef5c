/* Work that is handed to another thread. Embedded in its owner. */
#ifndef DTF_BASE_JOB_H
#define DTF_BASE_JOB_H

#include <sys/queue.h>

struct job {
    STAILQ_ENTRY(job) link;
    void (*run)(struct job *job); /* Under no lock. */
};

#endif
