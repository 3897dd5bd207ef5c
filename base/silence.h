/* How long a peer may be silent. Every layer that watches a peer uses these times. */
#ifndef DTF_BASE_SILENCE_H
#define DTF_BASE_SILENCE_H

/* After this it is reported. */
#define SILENCE_REPORT_MS 10000
/* After this it is given up, unless peer_timeout_ms says otherwise. */
#define SILENCE_DEFAULT_TIMEOUT_MS 120000
#define SILENCE_LEAST_TIMEOUT_MS 100

#endif
