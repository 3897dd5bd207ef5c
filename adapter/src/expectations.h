// The layout that each edge of a graph had last time. A fetch that names its destination saves a round trip.
#ifndef DTF_ADAPTER_EXPECTATIONS_H
#define DTF_ADAPTER_EXPECTATIONS_H

#include "adapter/src/encoding.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace dtf
{

class Expectations
{
  public:
    // A hash of a rendezvous key without its frame and iteration. A collision costs only the round trip.
    using Edge = size_t;
    static Edge edge_of(std::string_view rendezvous_key);

    // What the edge had last time, if there is room to allocate for it before the tensor exists. Give the
    // room back with `release`.
    std::optional<Layout> reserve(Edge edge);
    void release(uint64_t size);

    // For a layout without flags.
    void remember(Edge edge, const Layout &layout);

  private:
    void remember_locked(Edge edge, const Layout &layout);

    std::mutex lock_;
    // When `recent_` is full it replaces `older_`, so edges that are no longer used drop out.
    std::unordered_map<Edge, Layout> recent_;
    std::unordered_map<Edge, Layout> older_;
    std::atomic<uint64_t> reserved_{0}; // Grows only under the lock.
};

} // namespace dtf

#endif
