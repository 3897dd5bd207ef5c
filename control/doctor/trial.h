/* Trying the RDMA transport, in a router of its own that can't fall back. All of it blocks. */
#ifndef DTF_CONTROL_DOCTOR_TRIAL_H
#define DTF_CONTROL_DOCTOR_TRIAL_H

#include "control/doctor/examination.h"

#define TRIAL_PATH_SIZE 256

struct trial {
    const char *device;
    unsigned port;
    unsigned mtu; /* The largest to agree to; 0 leaves the config's. */

    dtf_error failure; /* DTF_OK if the probe arrived whole. */
    enum route_fault fault;
    char path[TRIAL_PATH_SIZE];
};

/* Whether the transport starts with the config's own options. */
dtf_code trial_start(const struct examination *examination, dtf_error *error);

/* Fetches the probe from `peer` on the trial's port, and fills in the rest. */
dtf_code trial_fetch(const struct examination *examination, const char *peer, struct trial *trial);

#endif
