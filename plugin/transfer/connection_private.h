/* What connection.c and widening.c share. */
#ifndef DTF_TRANSFER_CONNECTION_PRIVATE_H
#define DTF_TRANSFER_CONNECTION_PRIVATE_H

#include "plugin/transfer/connection.h"

void connection_send_control(struct connection *connection, enum control control, lane_set lanes);
/* For chosen lanes that begin to carry fetches. */
void connection_use(struct connection *connection, lane_set lanes);

/* Makes an empty `draft` of this size. False if memory ran out. */
bool connection_open_draft(struct connection *connection, size_t size);
dtf_bytes connection_draft(const struct connection *connection);
void connection_close_draft(struct connection *connection);

/* widening.c */

void widening_on_prepared(struct connection *connection, const dtf_error *error);
/* Takes a WIDEN, JOIN or NEWS. False if it breaks the protocol. */
bool widening_receive(struct connection *connection, const struct wire_record *record);

#endif
