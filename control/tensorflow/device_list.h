/* The devices of a node with a task, for a response to point to. */
#ifndef DTF_CONTROL_TENSORFLOW_DEVICE_LIST_H
#define DTF_CONTROL_TENSORFLOW_DEVICE_LIST_H

#include "base/macros.h"
#include "control/peers/device.h"
#include "worker.pb-c.h"

#define REPORTED_MEMORY_LIMIT (256 * MIB) /* What TensorFlow reports for any CPU. */

struct device_list {
    Tensorflow__DeviceAttributes *all[1];
    Tensorflow__DeviceAttributes device;
};

static inline void device_list_init(struct device_list *list, const struct identity *self)
{
    tensorflow__device_attributes__init(&list->device);
    list->device.name = (char *)self->device;
    list->device.device_type = DEVICE_TYPE;
    list->device.memory_limit = REPORTED_MEMORY_LIMIT;
    list->device.incarnation = self->incarnation;
    list->all[0] = &list->device;
}

#endif
