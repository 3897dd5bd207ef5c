// One version of what is published, as the one safetensors file that `dtf pull` asks for. See cli/manifest.h.
#ifndef DTF_ADAPTER_CHECKPOINT_H
#define DTF_ADAPTER_CHECKPOINT_H

#include "adapter/src/published.h"

namespace dtf
{

constexpr std::string_view kReservedPrefix = "__dtf__/";
constexpr std::string_view kManifestName = "__dtf__/manifest";

// Whether a tensor can have this name, in a receive and in the file.
absl::Status check_published_name(std::string_view name);

// Adds the manifest, and the file's header under a name that no other version has.
absl::Status add_manifest(PublishedByName *tensors);

} // namespace dtf

#endif
