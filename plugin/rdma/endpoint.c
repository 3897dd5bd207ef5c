#include "plugin/rdma/endpoint.h"

#include "base/error.h"

static void write_rail(struct writer *writer, const struct endpoint_rail *rail, unsigned pair_count)
{
    write_bytes(writer, rail->port.gid.raw, sizeof rail->port.gid.raw);
    write_u8(writer, rail->port.gid_type);
    write_u16(writer, rail->port.lid);
    write_u8(writer, (uint8_t)rail->port.mtu);
    write_u16(writer, rail->rate);
    write_u8(writer, rail->subnet_bits);
    write_u8(writer, rail->is_own);
    write_u8(writer, rail->is_active);
    write_bytes(writer, &rail->cm_address, sizeof rail->cm_address);
    write_u16(writer, rail->cm_service);
    write_u8(writer, rail->reached);
    write_u8(writer, rail->missed);
    write_u8(writer, rail->partner);
    write_u8(writer, rail->in_use);
    for (unsigned i = 0; rail->in_use && i < pair_count; i++) {
        write_u32(writer, rail->pairs[i].qp_number);
        write_u32(writer, rail->pairs[i].first_psn);
    }
}

void endpoint_write(struct writer *writer, const struct endpoint *endpoint)
{
    write_u8(writer, endpoint->pair_count);
    write_u8(writer, endpoint->rail_count);
    for (unsigned i = 0; i < endpoint->rail_count; i++)
        write_rail(writer, &endpoint->rails[i], endpoint->pair_count);
}

static bool read_rail(struct reader *reader, struct endpoint_rail *rail, unsigned pair_count)
{
    read_bytes(reader, rail->port.gid.raw, sizeof rail->port.gid.raw);
    rail->port.gid_type = read_u8(reader);
    rail->port.lid = read_u16(reader);
    unsigned mtu = read_u8(reader);
    rail->rate = read_u16(reader);
    rail->subnet_bits = read_u8(reader);
    rail->is_own = read_u8(reader);
    rail->is_active = read_u8(reader);
    read_bytes(reader, &rail->cm_address, sizeof rail->cm_address);
    rail->cm_service = read_u16(reader);
    rail->reached = read_u8(reader);
    rail->missed = read_u8(reader);
    rail->partner = read_u8(reader);
    rail->in_use = read_u8(reader);
    for (unsigned i = 0; rail->in_use && i < pair_count; i++) {
        rail->pairs[i].qp_number = read_u32(reader) & ENDPOINT_NUMBER_MASK;
        rail->pairs[i].first_psn = read_u32(reader) & ENDPOINT_NUMBER_MASK;
    }
    if (rail->port.gid_type > IBV_GID_TYPE_ROCE_V2 || mtu < IBV_MTU_256 || mtu > IBV_MTU_4096 ||
        rail->partner >= WIRE_MAX_RAILS)
        return false;
    rail->port.mtu = mtu;
    return true;
}

dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error)
{
    *endpoint = (struct endpoint){0};
    endpoint->pair_count = read_u8(reader);
    endpoint->rail_count = read_u8(reader);
    bool valid = endpoint->pair_count >= 1 && endpoint->pair_count <= ENDPOINT_MAX_PAIRS &&
                 endpoint->rail_count >= 1 && endpoint->rail_count <= WIRE_MAX_RAILS;
    for (unsigned i = 0; valid && i < endpoint->rail_count; i++)
        valid = read_rail(reader, &endpoint->rails[i], endpoint->pair_count);
    if (!valid || reader->failed)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake's RDMA parameters are malformed");
    return DTF_OK;
}
