#include "adapter/src/expectations.h"

namespace dtf
{
namespace
{

// A step starts all its receives at once, so without a bound it would hold all its inputs from the start.
constexpr uint64_t kMaxReservedBytes = uint64_t{1} << 30;

} // namespace

Expectations::Edge Expectations::edge_of(std::string_view rendezvous_key)
{
    return std::hash<std::string_view>()(rendezvous_key.substr(0, rendezvous_key.rfind(';')));
}

std::optional<Layout> Expectations::reserve(Edge edge)
{
    std::lock_guard guard(lock_);
    const expectation *last = cache_ ? shape_cache_find(cache_.get(), edge) : nullptr;
    Layout layout;
    if (!last || last->size == 0 || last->size > kMaxReservedBytes - reserved_ ||
        !decode_layout({last->metadata, last->metadata_size}, last->size, &layout).ok())
        return std::nullopt;
    reserved_ += last->size;
    return layout;
}

void Expectations::release(uint64_t size)
{
    reserved_ -= size;
}

void Expectations::remember(Edge edge, const Layout &layout)
{
    std::string metadata = encode_layout(layout);
    std::lock_guard guard(lock_);
    if (cache_)
        shape_cache_note(cache_.get(), edge, bytes_of(metadata), plain_size(layout));
}

} // namespace dtf
