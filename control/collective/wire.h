/* Between the messages of collective.proto and the collectives' own types. Decoding trusts nothing. */
#ifndef DTF_CONTROL_COLLECTIVE_WIRE_H
#define DTF_CONTROL_COLLECTIVE_WIRE_H

#include "collective.pb-c.h"
#include "control/collective/deferred.h"
#include "control/peers/device.h"

#define METHOD_COMPLETE_GROUP "/tensorflow.WorkerService/CompleteGroup"
#define METHOD_COMPLETE_INSTANCE "/tensorflow.WorkerService/CompleteInstance"
#define METHOD_GET_STEP_SEQUENCE "/tensorflow.WorkerService/GetStepSequence"
#define METHOD_WATCH_MEMBER "/dtf.Collective/WatchMember"
#define METHOD_WATCH_LEADER "/dtf.Collective/WatchLeader"

/* The reverse of device_name, for exactly what that writes. Fails with DTF_INVALID_ARGUMENT. */
dtf_code wire_parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE], dtf_error *error);

/* Answers a watch, if the slot holds one. */
void wire_send_ending(struct deferred **watch, uint64_t instance, const dtf_error *cause);

void wire_read_ending(const Collective__Ending *ending, dtf_error *cause);

#endif
