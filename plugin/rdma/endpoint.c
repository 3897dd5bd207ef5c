#include "plugin/rdma/endpoint.h"

#include "base/error.h"
#include "base/macros.h"

enum port_flag {
    PORT_IS_ACTIVE = 1,
    PORT_IS_INFINIBAND = 2,
    PORT_NEEDS_GRH = 4,
    PORT_IS_SECONDARY = 8
};

static void write_port(struct writer *writer, const struct port_facts *port)
{
    size_t length = strnlen(port->name, ENDPOINT_MAX_NAME);
    write_u8(writer, (uint8_t)length);
    write_bytes(writer, port->name, length);
    write_u8(writer, port->number);
    write_u8(writer, (uint8_t)(port->is_active * PORT_IS_ACTIVE | port->is_infiniband * PORT_IS_INFINIBAND |
                               port->needs_grh * PORT_NEEDS_GRH | port->is_secondary * PORT_IS_SECONDARY));
    write_u8(writer, port->mtu);
    write_u16(writer, port->rate);
    write_u16(writer, port->lid);
    write_u16(writer, port->manager_lid);
    write_u32(writer, port->pci);
    write_u8(writer, port->gid_count);
    write_u8(writer, port->partition_count);
    for (const struct port_gid *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        write_bytes(writer, gid->gid.raw, sizeof gid->gid.raw);
        write_u8(writer, gid->type);
        write_u8(writer, gid->subnet_bits);
        write_u8(writer, gid->is_own);
    }
    for (unsigned i = 0; i < port->partition_count; i++)
        write_u16(writer, port->partitions[i].key);
}

static bool read_port(struct reader *reader, struct port_facts *port)
{
    size_t length = read_u8(reader);
    read_bytes(reader, port->name, MIN(length, ENDPOINT_MAX_NAME));
    port->number = read_u8(reader);
    unsigned flags = read_u8(reader);
    port->is_active = flags & PORT_IS_ACTIVE;
    port->is_infiniband = flags & PORT_IS_INFINIBAND;
    port->needs_grh = flags & PORT_NEEDS_GRH;
    port->is_secondary = flags & PORT_IS_SECONDARY;
    port->mtu = read_u8(reader);
    port->rate = read_u16(reader);
    port->lid = read_u16(reader);
    port->manager_lid = read_u16(reader);
    port->pci = read_u32(reader);
    port->gid_count = read_u8(reader);
    port->partition_count = read_u8(reader);
    bool valid = length <= ENDPOINT_MAX_NAME && port->mtu >= IBV_MTU_256 && port->mtu <= IBV_MTU_4096 &&
                 port->gid_count <= PORT_MAX_GIDS && port->partition_count <= PORT_MAX_PARTITIONS;
    for (unsigned i = 0; valid && i < port->gid_count; i++) {
        struct port_gid *gid = &port->gids[i];
        read_bytes(reader, gid->gid.raw, sizeof gid->gid.raw);
        gid->type = read_u8(reader);
        gid->subnet_bits = read_u8(reader);
        gid->is_own = read_u8(reader);
        valid = gid->type <= IBV_GID_TYPE_ROCE_V2;
    }
    for (unsigned i = 0; valid && i < port->partition_count; i++)
        port->partitions[i].key = read_u16(reader);
    return valid;
}

static void write_bundle(struct writer *writer, const struct endpoint_bundle *bundle, unsigned pair_count)
{
    write_u8(writer, bundle->status);
    if (bundle->status != BUNDLE_READY)
        return;
    write_bytes(writer, bundle->pairing.rails, sizeof bundle->pairing.rails);
    write_u8(writer, bundle->pairing.gid_type);
    write_u16(writer, bundle->pairing.partition);
    write_bytes(writer, bundle->pairing.gids, sizeof bundle->pairing.gids);
    write_bytes(writer, &bundle->address, sizeof bundle->address);
    for (unsigned i = 0; i < pair_count; i++) {
        write_u32(writer, bundle->pairs[i].qp_number);
        write_u32(writer, bundle->pairs[i].first_psn);
    }
}

static bool read_bundle(struct reader *reader, struct endpoint_bundle *bundle, unsigned pair_count)
{
    bundle->status = read_u8(reader);
    if (bundle->status != BUNDLE_READY)
        return bundle->status <= BUNDLE_NO_ROUTE;
    read_bytes(reader, bundle->pairing.rails, sizeof bundle->pairing.rails);
    bundle->pairing.gid_type = read_u8(reader);
    bundle->pairing.partition = read_u16(reader);
    read_bytes(reader, bundle->pairing.gids, sizeof bundle->pairing.gids);
    read_bytes(reader, &bundle->address, sizeof bundle->address);
    for (unsigned i = 0; i < pair_count; i++) {
        bundle->pairs[i].qp_number = read_u32(reader) & ENDPOINT_NUMBER_MASK;
        bundle->pairs[i].first_psn = read_u32(reader) & ENDPOINT_NUMBER_MASK;
    }
    return true;
}

void endpoint_write(struct writer *writer, const struct endpoint *endpoint)
{
    write_u8(writer, endpoint->pair_count);
    write_u8(writer, endpoint->is_blind);
    write_u8(writer, endpoint->most_rails);
    write_u8(writer, endpoint->port_count);
    for (unsigned i = 0; i < endpoint->port_count; i++)
        write_port(writer, &endpoint->ports[i]);
    for (unsigned i = 0; i < WIRE_MAX_BUNDLES; i++)
        write_bundle(writer, &endpoint->bundles[i], endpoint->pair_count);
}

dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error)
{
    *endpoint = (struct endpoint){0};
    endpoint->pair_count = read_u8(reader);
    endpoint->is_blind = read_u8(reader);
    endpoint->most_rails = read_u8(reader);
    endpoint->port_count = read_u8(reader);
    bool valid = endpoint->pair_count >= 1 && endpoint->pair_count <= ENDPOINT_MAX_PAIRS &&
                 endpoint->port_count >= 1 && endpoint->port_count <= WIRE_MAX_RAILS;
    for (unsigned i = 0; valid && i < endpoint->port_count; i++)
        valid = read_port(reader, &endpoint->ports[i]);
    for (unsigned i = 0; valid && i < WIRE_MAX_BUNDLES; i++)
        valid = read_bundle(reader, &endpoint->bundles[i], endpoint->pair_count);
    if (!valid || reader->failed)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake's RDMA parameters are malformed");
    return DTF_OK;
}
