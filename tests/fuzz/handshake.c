/* The three layers of a handshake: the host's envelope, the protocol's part, and the RDMA link's. */
#include "host/router/handshake.h"
#include "plugin/rdma/endpoint.h"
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
    struct endpoint offer;
    struct endpoint answer;
    dtf_error error;
    if (endpoint_read(&reader, &offer, &error) != DTF_OK || endpoint_read(&reader, &answer, &error) != DTF_OK)
        return;
    for (unsigned i = 0; i < answer.rail_count; i++)
        answer.rails[i].in_use = false;
    unsigned count = pairing_match(&offer, &answer);
    unsigned partners = 0;
    for (const struct endpoint_rail *rail = answer.rails; rail < answer.rails + answer.rail_count; rail++) {
        if (!rail->in_use)
            continue;
        require(rail->is_active && rail->partner < offer.rail_count && offer.rails[rail->partner].in_use);
        require(!(partners >> rail->partner & 1));
        partners |= 1U << rail->partner;
    }
    require(count == (unsigned)__builtin_popcount(partners));
    uint8_t copy[WIRE_MAX_PAYLOAD];
    struct writer writer = writer_of(copy, sizeof copy);
    endpoint_write(&writer, &answer);
    reader = reader_of(copy, sizeof copy - writer.left);
    require(endpoint_read(&reader, &answer, &error) == DTF_OK && reader.left == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_envelope(data, size);
    check_protocol(data, size);
    check_pairing(data, size);
    return 0;
}
