#include "adapter/src/checkpoint.h"

#include "base/bytes.h"

#include <dtf/transfer.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/random.h"

#include <algorithm>

namespace dtf
{
namespace
{

// A puller asks for the size first, and may then get the manifest of a later version.
constexpr size_t kManifestSize = 256;
constexpr size_t kHeaderAlignment = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

const char *safetensors_dtype(tensorflow::DataType dtype)
{
    static constexpr std::pair<dtf_dtype, const char *> names[] = {{DTF_BOOL, "BOOL"},
                                                                   {DTF_UINT8, "U8"},
                                                                   {DTF_INT8, "I8"},
                                                                   {DTF_FLOAT8_E5M2, "F8_E5M2"},
                                                                   {DTF_FLOAT8_E4M3FN, "F8_E4M3"},
                                                                   {DTF_FLOAT8_E4M3FNUZ, "F8_E4M3FNUZ"},
                                                                   {DTF_FLOAT8_E5M2FNUZ, "F8_E5M2FNUZ"},
                                                                   {DTF_INT16, "I16"},
                                                                   {DTF_UINT16, "U16"},
                                                                   {DTF_FLOAT16, "F16"},
                                                                   {DTF_BFLOAT16, "BF16"},
                                                                   {DTF_INT32, "I32"},
                                                                   {DTF_UINT32, "U32"},
                                                                   {DTF_FLOAT32, "F32"},
                                                                   {DTF_COMPLEX64, "C64"},
                                                                   {DTF_FLOAT64, "F64"},
                                                                   {DTF_INT64, "I64"},
                                                                   {DTF_UINT64, "U64"}};
    for (const auto &[ours, name] : names)
        if (static_cast<int>(ours) == static_cast<int>(dtype))
            return name;
    return nullptr;
}

std::string json_string(std::string_view text)
{
    std::string json = "\"";
    for (char letter : text) {
        auto code = static_cast<unsigned char>(letter);
        if (code < ' ' || code == '"' || code == '\\')
            absl::StrAppend(&json, "\\u", absl::Hex(code, absl::kZeroPad4));
        else
            json += letter;
    }
    return json + '"';
}

Published published_text(std::string text)
{
    auto owner = std::make_shared<const std::string>(std::move(text));
    return {layout_of_bytes(owner->size()), *owner, owner};
}

absl::Status write_header(const PublishedByName &tensors, std::string *header, uint64_t *data_size)
{
    // With the widest elements first, every tensor is aligned in the file.
    std::vector<const PublishedByName::value_type *> order;
    order.reserve(tensors.size());
    for (const auto &entry : tensors)
        order.push_back(&entry);
    std::stable_sort(order.begin(), order.end(), [](const auto *a, const auto *b) {
        return tensorflow::DataTypeSize(a->second.layout.dtype) >
               tensorflow::DataTypeSize(b->second.layout.dtype);
    });

    header->assign(sizeof(uint64_t), '\0');
    *data_size = 0;
    for (const auto *entry : order) {
        const auto &[name, tensor] = *entry;
        const char *dtype = safetensors_dtype(tensor.layout.dtype);
        if (!dtype)
            return absl::FailedPreconditionError(absl::StrCat(
                "a safetensors file can't hold the ", tensorflow::DataTypeString(tensor.layout.dtype),
                " tensor \"", name, "\"; unpublish it, or publish it with another dtype"));
        uint64_t begin = std::exchange(*data_size, *data_size + tensor.bytes.size());
        absl::StrAppend(header, entry == order.front() ? "{" : ",", json_string(name), R"(:{"dtype":")",
                        dtype, R"(","shape":[)", absl::StrJoin(tensor.layout.shape.dim_sizes(), ","),
                        R"(],"data_offsets":[)", begin, ",", *data_size, "]}");
    }
    *header += '}';
    header->append(-header->size() % kHeaderAlignment, ' ');
    struct writer prefix = writer_of(header->data(), sizeof(uint64_t));
    write_u64(&prefix, header->size() - sizeof(uint64_t));
    return absl::OkStatus();
}

} // namespace

absl::Status check_published_name(std::string_view name)
{
    if (name.empty() || name.size() > DTF_MAX_NAME || name.find('\0') != std::string_view::npos)
        return absl::InvalidArgumentError(
            absl::StrCat("a name must have 1 to ", DTF_MAX_NAME, " bytes, none of them NUL"));
    if (name == kMetadataKey || name.substr(0, kReservedPrefix.size()) == kReservedPrefix)
        return absl::InvalidArgumentError(
            absl::StrCat(kMetadataKey, " and names that begin with ", kReservedPrefix, " are reserved"));
    return absl::OkStatus();
}

absl::Status add_manifest(PublishedByName *tensors)
{
    if (tensors->empty())
        return absl::FailedPreconditionError(
            "this TensorFlow task has published nothing yet; call dtf.tensorflow.publish there");
    std::string header;
    uint64_t data_size;
    if (absl::Status written = write_header(*tensors, &header, &data_size); !written.ok())
        return written;
    std::string instance = absl::StrCat(absl::Hex(tensorflow::random::New64(), absl::kZeroPad16));
    std::string manifest =
        absl::StrCat(R"({"version":1,"instance":")", instance,
                     R"(","folder":false,"files":[{"path":"model.safetensors","size":)",
                     header.size() + data_size, R"(,"header_size":)", header.size(), "}]}");
    manifest.resize(kManifestSize, ' ');
    tensors->emplace(absl::StrCat(kReservedPrefix, instance, "/0"), published_text(std::move(header)));
    tensors->emplace(kManifestName, published_text(std::move(manifest)));
    return absl::OkStatus();
}

} // namespace dtf
