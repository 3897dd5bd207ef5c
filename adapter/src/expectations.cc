#include "adapter/src/expectations.h"

namespace dtf
{
namespace
{

constexpr size_t kMaxRecentEdges = 32768;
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
    Layout layout;
    if (auto recent = recent_.find(edge); recent != recent_.end()) {
        layout = recent->second;
    } else if (auto older = older_.find(edge); older != older_.end()) {
        layout = older->second;
        remember_locked(edge, layout);
    } else {
        return std::nullopt;
    }
    uint64_t size = plain_size(layout);
    if (size == 0 || size > kMaxReservedBytes - reserved_)
        return std::nullopt;
    reserved_ += size;
    return layout;
}

void Expectations::release(uint64_t size)
{
    reserved_ -= size;
}

void Expectations::remember(Edge edge, const Layout &layout)
{
    std::lock_guard guard(lock_);
    remember_locked(edge, layout);
}

void Expectations::remember_locked(Edge edge, const Layout &layout)
{
    if (recent_.size() == kMaxRecentEdges) {
        older_.swap(recent_);
        recent_.clear();
    }
    recent_[edge] = layout;
}

} // namespace dtf
