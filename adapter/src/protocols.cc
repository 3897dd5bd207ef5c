#include "adapter/src/protocols.h"

#include <cstdlib>

namespace dtf
{
namespace
{

struct Variable {
    const char *name;
    const char *option;
    const char *needs; // A variable without which this one is ignored, or null.
};

// Those of TensorFlow's former grpc+verbs. Each has the unit of the plugin's option. Its README and its code
// spelt six of them differently; the first that is set counts.
constexpr Variable kVerbsVariables[] = {
    {"RDMA_DEVICE", "devices", nullptr},
    {"RDMA_DEVICE_PORT", "port", "RDMA_DEVICE"},
    {"RDMA_GID_INDEX", "gid_index", nullptr},
    {"RDMA_QP_PKEY_INDEX", "pkey_index", nullptr},
    {"RDMA_PKEY", "pkey_index", nullptr},
    {"RDMA_QP_QUEUE_DEPTH", "queue_depth", nullptr},
    {"RDMA_QUEUE_DEPTH", "queue_depth", nullptr},
    {"RDMA_QP_TIMEOUT", "timeout", nullptr},
    {"RDMA_TIMEOUT", "timeout", nullptr},
    {"RDMA_QP_RETRY_COUNT", "retry_count", nullptr},
    {"RDMA_RETRY_CNT", "retry_count", nullptr},
    {"RDMA_QP_SL", "service_level", nullptr},
    {"RDMA_SL", "service_level", nullptr},
    {"RDMA_QP_MTU", "mtu", nullptr},
    {"RDMA_MTU", "mtu", nullptr},
    {"RDMA_TRAFFIC_CLASS", "traffic_class", nullptr},
};

const char *value_of(const char *variable)
{
    const char *value = std::getenv(variable);
    return value && value[0] ? value : nullptr;
}

Plugin rdma_plugin()
{
    Plugin found{"libdtf_rdma.so", {}, {}};
    for (const Variable &variable : kVerbsVariables) {
        const char *value = value_of(variable.name);
        bool is_taken =
            !found.options.empty() && std::string_view(found.options.back().key) == variable.option;
        if (!value || is_taken || (variable.needs && !value_of(variable.needs)))
            continue;
        found.options.push_back({variable.option, value});
        found.origin.append(found.origin.empty() ? "" : ", ").append(variable.name).append("=").append(value);
    }
    return found;
}

// A wake-up on one host costs microseconds, and a longer poll would take a core from TensorFlow's own
// threads.
Plugin shm_plugin()
{
    return {"libdtf_shm.so", {{"poll_us", "100"}}, {}};
}

constexpr Protocol kProtocols[] = {
    {"grpc+auto",
     [] {
         return std::vector{shm_plugin(), rdma_plugin()};
     }},
    {"grpc+rdma", [] { return std::vector{rdma_plugin()}; }},
    {"grpc+shm", [] { return std::vector{shm_plugin()}; }},
};

} // namespace

const Protocol *find_protocol(std::string_view name)
{
    for (const Protocol &protocol : kProtocols)
        if (name == protocol.name)
            return &protocol;
    return nullptr;
}

} // namespace dtf
