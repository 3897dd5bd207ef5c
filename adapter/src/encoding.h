// Tensors and statuses as a plugin's metadata and payload.
#ifndef DTF_ADAPTER_ENCODING_H
#define DTF_ADAPTER_ENCODING_H

#include "adapter/src/host.h"

#include "tensorflow/core/framework/tensor.h"

#include <string>

namespace dtf
{

// What a reply's metadata says.
struct Layout {
    unsigned flags = 0; // tensor_metadata_flag bits. With none, the payload is the tensor's memory.
    tensorflow::DataType dtype = tensorflow::DT_UINT8;
    tensorflow::TensorShape shape;
};

// The layout of RecvBuf's payloads.
Layout layout_of_bytes(uint64_t size);

// Whether the tensor's memory can be the payload, which is not so for strings, variants and resources.
bool is_plain(const tensorflow::Tensor &tensor);

// The payload's size, for a layout without flags.
uint64_t plain_size(const Layout &layout);

std::string encode_layout(const Layout &layout);

// Checks it against the payload's size too.
absl::Status decode_layout(dtf_bytes metadata, uint64_t payload_size, Layout *layout);

// An error with its whole text and its payloads, which a dtf_error has no room for.
std::string encode_status(const absl::Status &status);

// Never OK.
absl::Status decode_status(std::string_view bytes);

} // namespace dtf

#endif
