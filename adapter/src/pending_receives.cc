#include "adapter/src/pending_receives.h"

namespace dtf
{

void PendingReceives::add(Entry *entry)
{
    std::lock_guard guard(lock_);
    TAILQ_INSERT_TAIL(&entries_, entry, link);
    count_++;
}

void PendingReceives::remove(Entry *entry)
{
    std::lock_guard guard(lock_);
    TAILQ_REMOVE(&entries_, entry, link);
    count_--;
}

void PendingReceives::list(pending *into) const
{
    std::lock_guard guard(lock_);
    into->total = count_;
    for (const Entry *entry = TAILQ_FIRST(&entries_); entry && into->count < PENDING_MAX_LISTED;
         entry = TAILQ_NEXT(entry, link))
        pending_describe(&into->oldest[into->count++], entry->name, entry->step, entry->peer,
                         entry->since_ns);
}

} // namespace dtf
