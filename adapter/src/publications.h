// What this process publishes, through all of its servers: tensors by name, and as a whole the model "". A
// version of that is made only when a reader asks, so that publishing one tensor costs no more than that. Any
// thread; nothing waits for a reader.
#ifndef DTF_ADAPTER_PUBLICATIONS_H
#define DTF_ADAPTER_PUBLICATIONS_H

#include "adapter/src/holds.h"
#include "adapter/src/published.h"

#include <functional>
#include <mutex>
#include <variant>

namespace dtf
{

class Publications
{
  public:
    // `part` is the range that was asked for, with the whole tensor's layout.
    using Found = std::function<void(const absl::Status &status, Published part)>;
    using Place = std::pair<std::string, uint64_t>; // Among the requests that wait for a name.
    struct ModelRequest;
    using Ticket = std::variant<Place, std::weak_ptr<ModelRequest>>;

    Publications();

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

    // The member `models` of the statistics.
    void write_json(FILE *out);

  private:
    struct Waiter {
        uint64_t offset, length;
        Found found;
    };

    Ticket find_in_model(const std::string &caller, const tensor_key &key, Found found);
    dtf_code make_version(version **made, dtf_error *error);

    catalog *const catalog_; // NULL if memory ran out.
    std::mutex lock_;        // It may be held while the catalog's is taken.
    PublishedByName tensors_;
    uint64_t changes_ = 0, last_version_ = 0;
    Holds<uint64_t, Published> leases_;
    std::map<Place, Waiter> waiters_;
    uint64_t tickets_ = 0;
};

Publications &publications();

// A reply's metadata for a request of that kind.
std::string published_metadata(tensor_key_kind kind, const Published &part);

} // namespace dtf

#endif
