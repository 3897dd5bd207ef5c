/* Between the messages of collective.proto and the collectives' own types. Decoding trusts nothing. */
#ifndef DTF_CONTROL_COLLECTIVE_WIRE_H
#define DTF_CONTROL_COLLECTIVE_WIRE_H

#include "collective.pb-c.h"
#include "control/collective/state.h"
#include "control/peers/device.h"
#include "control/rpc/parked.h"

#define METHOD_COMPLETE_GROUP "/tensorflow.WorkerService/CompleteGroup"
#define METHOD_COMPLETE_INSTANCE "/tensorflow.WorkerService/CompleteInstance"
#define METHOD_GET_STEP_SEQUENCE "/tensorflow.WorkerService/GetStepSequence"
#define METHOD_WATCH_MEMBER "/dtf.Collective/WatchMember"
#define METHOD_WATCH_LEADER "/dtf.Collective/WatchLeader"

/* The reverse of device_name, for exactly what that writes. Fails with DTF_INVALID_ARGUMENT. */
dtf_code wire_parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE], dtf_error *error);

/* Parks a call in the slot, and aborts one that was there. `lost` is optional, and runs if the caller gives
 * up or dies. Without memory, this fails the call and returns false. */
bool wire_park(struct collectives *part, struct server_call *call, struct parked **slot,
               void (*lost)(struct parked *parked), void *owner);

/* Answers a watch, unless it is NULL. */
void wire_send_ending(struct parked *watch, uint64_t instance, const dtf_error *cause);

void wire_read_ending(const Collective__Ending *ending, dtf_error *cause);

#endif
