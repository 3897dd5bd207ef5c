/* TensorFlow's names for a node's one device, and for the tensors that leave it. */
#ifndef DTF_CONTROL_PEERS_DEVICE_H
#define DTF_CONTROL_PEERS_DEVICE_H

#include "base/names.h"
#include "control/peers/identity.h"

#define DEVICE_TYPE "CPU"

/* The parts point into the key. */
struct rendezvous_key {
    dtf_bytes source;
    uint64_t incarnation;
    dtf_bytes destination;
    dtf_bytes name;
    uint64_t frame;
    int64_t iteration;
};

/* Reads "source;incarnation;destination;name;frame:iteration". */
dtf_code rendezvous_key_parse(dtf_bytes text, struct rendezvous_key *key, dtf_error *error);

/* The device of the C node whose task is "JOB:INDEX". */
void device_name(const char *task, char name[DEVICE_NAME_SIZE]);

/* Whether a caller means this device, and this run of it. An incarnation of 0 is not checked. */
dtf_code device_check_name(const struct identity *self, dtf_bytes device, dtf_error *error);
dtf_code device_check_incarnation(const struct identity *self, uint64_t incarnation, dtf_error *error);

/* The "JOB:INDEX" of "/job:JOB/replica:R/task:INDEX/...". */
dtf_code device_task(dtf_bytes device, char task[CONFIG_TASK_SIZE], dtf_error *error);

#endif
