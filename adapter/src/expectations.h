// The layout that each edge of a graph had last time. A fetch that names its destination saves a round trip.
#ifndef DTF_ADAPTER_EXPECTATIONS_H
#define DTF_ADAPTER_EXPECTATIONS_H

#include "adapter/src/encoding.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace dtf
{

class Expectations
{
  public:
    // A hash of a rendezvous key without its frame and iteration. A collision costs only the round trip.
    using Edge = size_t;
    static Edge edge_of(std::string_view rendezvous_key);

    // The edge's last layout, if its size fits the budget for allocating before tensors exist. Return the
    // size to the budget with `release`.
    std::optional<Layout> reserve(Edge edge);
    void release(uint64_t size);

    // For a layout without flags.
    void remember(Edge edge, const Layout &layout);

  private:
    std::mutex lock_;
    // Null if memory ran out, and then nothing is expected.
    std::unique_ptr<shape_cache, void (*)(shape_cache *)> cache_{shape_cache_create(), shape_cache_destroy};
    std::atomic<uint64_t> reserved_{0}; // Grows only under the lock.
};

} // namespace dtf

#endif
