// The C interface of host/, and what converts between its types and C++'s.
#ifndef DTF_ADAPTER_HOST_H
#define DTF_ADAPTER_HOST_H

extern "C" {
// router_fetch names both a struct and a function.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#include "host/model/catalog.h"
#include "host/router/router.h"
#pragma GCC diagnostic pop
#include "base/buffer.h"
#include "base/fork.h"
#include "host/log.h"
#include "host/shape_cache.h"
#include "host/tensor_wire.h"
}

#include "absl/status/status.h"

#include <string_view>

namespace dtf
{

using RouterFetch = struct router_fetch;

inline dtf_bytes bytes_of(std::string_view text)
{
    return {text.data(), text.size()};
}

inline std::string_view text_of(dtf_bytes bytes)
{
    return {static_cast<const char *>(bytes.data), bytes.size};
}

inline dtf_buffer host_buffer(const void *data, uint64_t size, uint32_t access)
{
    dtf_buffer buffer;
    buffer_set_host(&buffer, access, const_cast<void *>(data), size);
    return buffer;
}

inline absl::Status status_of(const dtf_error &error)
{
    return absl::Status(static_cast<absl::StatusCode>(error.code), error.message);
}

// Cuts the message to fit.
inline dtf_error error_of(absl::StatusCode code, std::string_view message)
{
    dtf_error error{static_cast<dtf_code>(code), {}};
    message.copy(error.message, sizeof error.message - 1);
    return error;
}

} // namespace dtf

#endif
