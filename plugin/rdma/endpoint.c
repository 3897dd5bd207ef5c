#include "plugin/rdma/endpoint.h"

#include "base/error.h"

void endpoint_write(struct writer *writer, const struct endpoint *endpoint)
{
    write_bytes(writer, endpoint->port.gid.raw, sizeof endpoint->port.gid.raw);
    write_u8(writer, endpoint->port.gid_type);
    write_u16(writer, endpoint->port.lid);
    write_u8(writer, (uint8_t)endpoint->port.mtu);
    write_bytes(writer, &endpoint->cm_address, sizeof endpoint->cm_address);
    write_u16(writer, endpoint->cm_service);
    write_u8(writer, (uint8_t)endpoint->lane_count);
    for (unsigned i = 0; i < endpoint->lane_count; i++) {
        write_u32(writer, endpoint->lanes[i].qp_number);
        write_u32(writer, endpoint->lanes[i].first_psn);
    }
}

dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error)
{
    read_bytes(reader, endpoint->port.gid.raw, sizeof endpoint->port.gid.raw);
    endpoint->port.gid_type = read_u8(reader);
    endpoint->port.lid = read_u16(reader);
    unsigned mtu = read_u8(reader);
    read_bytes(reader, &endpoint->cm_address, sizeof endpoint->cm_address);
    endpoint->cm_service = read_u16(reader);
    endpoint->lane_count = read_u8(reader);
    bool valid = endpoint->port.gid_type <= IBV_GID_TYPE_ROCE_V2 && mtu >= IBV_MTU_256 &&
                 mtu <= IBV_MTU_4096 && endpoint->lane_count >= 1 && endpoint->lane_count <= WIRE_MAX_LANES;
    for (unsigned i = 0; valid && i < endpoint->lane_count; i++) {
        endpoint->lanes[i].qp_number = read_u32(reader) & ENDPOINT_NUMBER_MASK;
        endpoint->lanes[i].first_psn = read_u32(reader) & ENDPOINT_NUMBER_MASK;
    }
    if (!valid || reader->failed)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake's RDMA parameters are malformed");
    endpoint->port.mtu = mtu;
    return DTF_OK;
}
