// A status is a list of fields, each a varint size and that many bytes: the code in one byte, the message,
// and then the type and the value of each of its payloads.
#include "adapter/src/encoding.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/coding.h"

namespace dtf
{
namespace
{

constexpr size_t kMaxStatusMessage = 4 << 20;
constexpr size_t kMaxStatusSize = 16 << 20;
constexpr size_t kMaxFieldOverhead = tensorflow::core::kMaxVarint64Bytes;

absl::Status bad_reply(std::string_view why)
{
    return absl::InternalError(absl::StrCat("the peer's reply does not parse: ", why));
}

bool fits_plain_layout(const Layout &layout, uint64_t size)
{
    if (!tensorflow::DataTypeCanUseMemcpy(layout.dtype))
        return false;
    uint64_t element = static_cast<uint64_t>(tensorflow::DataTypeSize(layout.dtype));
    return element > 0 && size % element == 0 &&
           size / element == static_cast<uint64_t>(layout.shape.num_elements());
}

void put_field(std::string *bytes, std::string_view field)
{
    tensorflow::core::PutVarint64(bytes, field.size());
    bytes->append(field);
}

bool take_field(absl::string_view *bytes, absl::string_view *field)
{
    uint64_t size;
    if (!tensorflow::core::GetVarint64(bytes, &size) || size > bytes->size())
        return false;
    *field = bytes->substr(0, size);
    bytes->remove_prefix(size);
    return true;
}

} // namespace

Layout layout_of_bytes(uint64_t size)
{
    return {0, tensorflow::DT_UINT8, tensorflow::TensorShape({static_cast<int64_t>(size)})};
}

bool is_plain(const tensorflow::Tensor &tensor)
{
    return tensorflow::DataTypeCanUseMemcpy(tensor.dtype()) && tensor.IsInitialized() &&
           fits_plain_layout({0, tensor.dtype(), tensor.shape()}, tensor.TotalBytes());
}

uint64_t plain_size(const Layout &layout)
{
    return static_cast<uint64_t>(layout.shape.num_elements()) * tensorflow::DataTypeSize(layout.dtype);
}

std::string encode_layout(const Layout &layout)
{
    auto dims = layout.shape.dim_sizes();
    tensor_metadata metadata = {static_cast<uint32_t>(layout.dtype), layout.flags,
                                static_cast<uint32_t>(dims.size()), dims.data()};
    std::string bytes(TENSOR_METADATA_SIZE(dims.size()), '\0');
    bytes.resize(tensor_metadata_encode(&metadata, bytes.data(), bytes.size()));
    return bytes;
}

absl::Status decode_layout(dtf_bytes bytes, uint64_t payload_size, Layout *layout)
{
    tensor_metadata metadata;
    int64_t dims[DTF_MAX_RANK];
    dtf_error error;
    if (tensor_metadata_decode(bytes, &metadata, dims, &error) != DTF_OK)
        return status_of(error);
    if (metadata.dtype > tensorflow::DataType_MAX ||
        !tensorflow::DataType_IsValid(static_cast<int>(metadata.dtype)))
        return bad_reply(absl::StrCat("this TensorFlow has no dtype ", metadata.dtype));
    layout->flags = metadata.flags;
    layout->dtype = static_cast<tensorflow::DataType>(metadata.dtype);
    absl::Status shaped = tensorflow::TensorShapeUtils::MakeShape(dims, metadata.rank, &layout->shape);
    if (!shaped.ok())
        return bad_reply(shaped.message());

    bool fits = false;
    switch (layout->flags) {
    case 0:
        fits = fits_plain_layout(*layout, payload_size);
        break;
    case TENSOR_METADATA_DEAD:
        fits = payload_size == 0;
        break;
    case TENSOR_METADATA_PROTO:
        fits = true;
        break;
    case TENSOR_METADATA_STATUS:
        fits = payload_size <= kMaxStatusSize;
        break;
    }
    return fits
               ? absl::OkStatus()
               : bad_reply(absl::StrCat("its metadata does not match a payload of ", payload_size, " bytes"));
}

std::string encode_status(const absl::Status &status)
{
    std::string bytes;
    put_field(&bytes, std::string(1, static_cast<char>(status.code())));
    put_field(&bytes, status.message().substr(0, kMaxStatusMessage));
    status.ForEachPayload([&bytes](absl::string_view type, const absl::Cord &value) {
        if (bytes.size() + type.size() + value.size() + 2 * kMaxFieldOverhead > kMaxStatusSize)
            return;
        put_field(&bytes, type);
        put_field(&bytes, std::string(value));
    });
    return bytes;
}

absl::Status decode_status(std::string_view bytes)
{
    absl::string_view rest = bytes, code, message;
    if (!take_field(&rest, &code) || code.size() != 1 || code[0] == DTF_OK || !take_field(&rest, &message))
        return bad_reply("its status is truncated");
    absl::Status status(static_cast<absl::StatusCode>(static_cast<unsigned char>(code[0])), message);
    for (absl::string_view type, value; take_field(&rest, &type) && take_field(&rest, &value);)
        status.SetPayload(type, absl::Cord(value));
    return status;
}

} // namespace dtf
