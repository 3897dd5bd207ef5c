// What this process publishes, through all of its servers. Any thread; nothing blocks.
#ifndef DTF_ADAPTER_PUBLICATIONS_H
#define DTF_ADAPTER_PUBLICATIONS_H

#include "adapter/src/holds.h"
#include "adapter/src/published.h"

#include <functional>
#include <mutex>

namespace dtf
{

class Publications
{
  public:
    // `part` is the range that was asked for, with the whole tensor's layout.
    using Found = std::function<void(const absl::Status &status, Published part)>;
    // A request's place among those that wait for a name.
    using Ticket = std::pair<std::string, uint64_t>;

    // Adds or replaces them all at once, or none.
    absl::Status publish(const PublishedByName &tensors);
    bool unpublish(std::string_view name);

    // `found` runs once, outside the lock and perhaps before this returns, unless `withdraw` gives true.
    Ticket find(const std::string &caller, const tensor_key &key, Found found);
    bool withdraw(const Ticket &ticket);

    // Keeps a part for a reader that fetches it in pieces. Returns the lease, or 0 at the limit.
    uint64_t lend(Published part);
    bool find_lent(uint64_t lease, Published *part);
    void end_lease(uint64_t lease);

  private:
    using Version = std::shared_ptr<const PublishedByName>;
    using Puller = std::pair<std::string, int64_t>; // A task and a step.
    struct Pull {
        Version version;
        std::map<const Published *, uint64_t> reached; // How far it has read each of the version's tensors.
    };
    struct Waiter {
        uint64_t offset, length;
        Found found;
    };

    absl::Status look_up(const std::string &caller, const tensor_key &key, Published *tensor);
    absl::Status begin_pull(const Puller &puller);
    bool continue_pull(const Puller &puller, const tensor_key &key, Published *tensor);
    void changed();

    std::mutex lock_;
    PublishedByName tensors_;
    Version with_manifest_; // Of tensors_, once somebody has asked for it.
    Holds<Puller, Pull> pulls_;
    Holds<uint64_t, Published> leases_;
    std::map<Ticket, Waiter> waiters_;
    uint64_t tickets_ = 0;
};

Publications &publications();

// A reply's metadata for a request of that kind.
std::string published_metadata(tensor_key_kind kind, const Published &part);

} // namespace dtf

#endif
