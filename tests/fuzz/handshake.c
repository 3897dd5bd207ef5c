/* The three layers of a handshake: the host's envelope, the protocol's part, and the RDMA link's. */
#include "host/router/handshake.h"
#include "plugin/rdma/endpoint.h"
#include "plugin/rdma/explain.h"
#include "tests/fuzz/fuzz.h"

static void check_envelope(const uint8_t *data, size_t size)
{
    struct handshake first;
    struct handshake second;
    dtf_error error;
    if (handshake_decode((dtf_bytes){data, size}, &first, &error) != DTF_OK)
        return;
    require(first.task[0] && lies_within(first.body, data, size));
    uint8_t copy[ROUTER_MAX_HANDSHAKE];
    require(handshake_decode((dtf_bytes){copy, handshake_encode(&first, copy)}, &second, &error) == DTF_OK);
    require(first.kind == second.kind && first.flags == second.flags && first.code == second.code &&
            first.instance == second.instance && first.session == second.session &&
            same_bytes(first.body, second.body));
    require(strcmp(first.task, second.task) == 0 && strcmp(first.transport, second.transport) == 0);
}

static void check_protocol(const uint8_t *data, size_t size)
{
    struct reader reader = reader_of(data, size);
    struct wire_handshake handshake;
    dtf_error error;
    if (wire_read_handshake(&reader, &handshake, &error) != DTF_OK)
        return;
    uint8_t copy[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(copy, sizeof copy);
    wire_write_handshake(&writer, &handshake);
    require(same_bytes((dtf_bytes){copy, sizeof copy - writer.left}, (dtf_bytes){data, size - reader.left}));
}

/* An offer, and the rails of the end that answers it. */
static void check_pairing(const uint8_t *data, size_t size)
{
    struct reader reader = reader_of(data, size);
    static struct endpoint ends[SIDES];
    if (endpoint_read(&reader, &ends[OFFERING], NULL) != DTF_OK ||
        endpoint_read(&reader, &ends[ANSWERING], NULL) != DTF_OK)
        return;
    const struct port_list sides[SIDES] = {endpoint_ports(&ends[OFFERING]), endpoint_ports(&ends[ANSWERING])};
    struct attempts attempts = {0};
    struct match match;
    for (unsigned i = 0; i < WIRE_MAX_BUNDLES; i++)
        if (pairing_find(sides, &ends[OFFERING].bundles[i].pairing, &match))
            attempts_add(&attempts, &ends[OFFERING].bundles[i].pairing, i % 2 ? NULL : "lost");
    unsigned choice = read_u8(&reader);
    struct plan_request request = {.goal = choice % 3, .most = WIRE_MAX_BUNDLES, .has_failed = choice & 4};
    struct plan plan = pairing_plan(sides, &attempts, &request);
    for (unsigned i = 0; i < plan.count; i++) {
        require(plan.pairings[i].rails[OFFERING] < sides[OFFERING].count);
        for (unsigned j = 0; j < i && !plan.is_search; j++)
            require(plan.pairings[i].rails[OFFERING] != plan.pairings[j].rails[OFFERING] &&
                    plan.pairings[i].rails[ANSWERING] != plan.pairings[j].rails[ANSWERING]);
    }
    dtf_error error;
    explain_mismatch(sides[OFFERING], sides[ANSWERING], &error);
    explain_attempts(sides[OFFERING], &attempts, &error);
    uint8_t copy[WIRE_MAX_PAYLOAD];
    struct writer writer = writer_of(copy, sizeof copy);
    endpoint_write(&writer, &ends[ANSWERING]);
    reader = reader_of(copy, sizeof copy - writer.left);
    require(endpoint_read(&reader, &ends[ANSWERING], NULL) == DTF_OK && reader.left == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_envelope(data, size);
    check_protocol(data, size);
    check_pairing(data, size);
    return 0;
}
