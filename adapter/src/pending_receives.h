// A server's receives that have not completed, in the order in which they began.
#ifndef DTF_ADAPTER_PENDING_RECEIVES_H
#define DTF_ADAPTER_PENDING_RECEIVES_H

#include "adapter/src/host.h"

#include <sys/queue.h>

#include <mutex>

namespace dtf
{

class PendingReceives
{
  public:
    // It and what it points to stay unchanged from `add` until `remove`.
    struct Entry {
        dtf_bytes name;
        int64_t step;
        const char *peer;
        uint64_t since_ns;
        TAILQ_ENTRY(Entry) link;
    };

    void add(Entry *entry);
    void remove(Entry *entry);
    void list(pending *into) const;

  private:
    mutable std::mutex lock_;
    TAILQ_HEAD(, Entry) entries_ = TAILQ_HEAD_INITIALIZER(entries_);
    uint64_t count_ = 0;
};

} // namespace dtf

#endif
