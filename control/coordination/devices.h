/* Lists of devices as they travel: each one's name and type, both ended by a NUL. */
#ifndef DTF_CONTROL_COORDINATION_DEVICES_H
#define DTF_CONTROL_COORDINATION_DEVICES_H

#include "control/coordination/roster.h"
#include "control/coordination/state.h"

/* The caller frees list->data. */
dtf_code devices_encode(const dtf_local_device *devices, size_t count, ProtobufCBinaryData *list,
                        dtf_error *error);

/* Checks a list that may have `limit` devices. Trusts nothing, as the next does. */
dtf_code devices_count(ProtobufCBinaryData list, uint32_t limit, uint32_t *count, dtf_error *error);

/* In one allocation. */
dtf_code devices_decode(const Dtf__CoordinationReply *reply, const struct roster *roster,
                        dtf_topology **topology, dtf_error *error);

#endif
