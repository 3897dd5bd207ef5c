/* The buffers that a host hands over. */
#ifndef DTF_TRANSFER_BUFFERS_H
#define DTF_TRANSFER_BUFFERS_H

#include <dtf/plugin.h>

/* Checks that the buffer can be used for `access`. */
dtf_code buffer_check(const dtf_buffer *buffer, dtf_access access, dtf_error *error);

#endif
