// Bytes that C nodes may fetch by name, with their dtype and shape.
#ifndef DTF_ADAPTER_PUBLISHED_H
#define DTF_ADAPTER_PUBLISHED_H

#include "adapter/src/encoding.h"

#include <map>
#include <memory>

namespace dtf
{

// Never changes, and its bytes stay valid for as long as there is a copy of it.
struct Published {
    Layout layout;
    std::string_view bytes;
    std::shared_ptr<const void> owner;
};

using PublishedByName = std::map<std::string, Published, std::less<>>;

} // namespace dtf

#endif
