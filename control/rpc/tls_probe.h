/* Finding out whether a server speaks TLS. gRPC's servers hang up without a word on a caller that fails their
 * TLS, just as a node that is dying does, or a proxy whose node isn't up yet. Only the first is hopeless. */
#ifndef DTF_CONTROL_RPC_TLS_PROBE_H
#define DTF_CONTROL_RPC_TLS_PROBE_H

#define TLS_PROBE_TIMEOUT_MS 1000

enum tls_answer {
    TLS_ANSWER_NONE,
    TLS_ANSWER_TLS,
    TLS_ANSWER_PLAIN
};

/* Sends a TLS greeting, which holds no credentials, to "HOST:PORT" or "[IPV6]:PORT". Blocks for a name lookup
 * and two round trips, the latter for at most TLS_PROBE_TIMEOUT_MS. */
enum tls_answer tls_probe(const char *address);

#endif
