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

    void add(Entry *entry)
    {
        std::lock_guard guard(lock_);
        TAILQ_INSERT_TAIL(&entries_, entry, link);
        count_++;
    }

    void remove(Entry *entry)
    {
        std::lock_guard guard(lock_);
        TAILQ_REMOVE(&entries_, entry, link);
        count_--;
    }

    void list(pending *into) const
    {
        std::lock_guard guard(lock_);
        into->total = count_;
        for (const Entry *entry = TAILQ_FIRST(&entries_); entry && into->count < PENDING_MAX_LISTED;
             entry = TAILQ_NEXT(entry, link))
            pending_describe(&into->oldest[into->count++], entry->name, entry->step, entry->peer,
                             entry->since_ns);
    }

  private:
    mutable std::mutex lock_;
    TAILQ_HEAD(, Entry) entries_ = TAILQ_HEAD_INITIALIZER(entries_);
    uint64_t count_ = 0;
};

} // namespace dtf

#endif
