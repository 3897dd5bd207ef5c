/* TensorFlow's names for a node's one device, and for the tensors that leave it. */
#ifndef DTF_CONTROL_WORKER_DEVICE_H
#define DTF_CONTROL_WORKER_DEVICE_H

#include "control/worker/worker.h"
#include "worker.pb-c.h"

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

/* Of a node with a task. */
void device_name(const dtf_node *node, char name[DEVICE_NAME_SIZE]);

/* What GetStatus lists. `attributes` points to `name`, which is filled too. */
void device_describe(const dtf_node *node, char name[DEVICE_NAME_SIZE],
                     Tensorflow__DeviceAttributes *attributes);

/* Whether a caller means this device, and this run of it. An incarnation of 0 is not checked. */
dtf_code device_check_name(const dtf_node *node, dtf_bytes device, dtf_error *error);
dtf_code device_check_incarnation(const dtf_node *node, uint64_t incarnation, dtf_error *error);

/* The "JOB:INDEX" of "/job:JOB/replica:R/task:INDEX/...". */
dtf_code device_task(dtf_bytes device, char task[CONFIG_TASK_SIZE], dtf_error *error);

#endif
