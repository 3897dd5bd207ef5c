// State that is kept for a reader between its requests. A reader may vanish, so an unused entry expires.
#ifndef DTF_ADAPTER_HOLDS_H
#define DTF_ADAPTER_HOLDS_H

#include "base/silence.h"

#include <cstdint>
#include <map>

namespace dtf
{

constexpr size_t kMaxHolds = 65536;
constexpr int64_t kMaxHoldIdleSeconds = SILENCE_DEFAULT_TIMEOUT_MS / 1000;

// A clock that stands still while the process is suspended. The first call starts its thread.
int64_t awake_seconds();

// Not thread-safe.
template <typename Key, typename Value> class Holds
{
  public:
    // False if there is no room.
    bool put(const Key &key, Value value)
    {
        if (held_.size() >= kMaxHolds)
            expire();
        if (held_.size() >= kMaxHolds && held_.count(key) == 0)
            return false;
        held_[key] = {std::move(value), awake_seconds()};
        return true;
    }

    const Value *use(const Key &key)
    {
        auto found = held_.find(key);
        if (found == held_.end())
            return nullptr;
        found->second.used = awake_seconds();
        return &found->second.value;
    }

    void end(const Key &key)
    {
        held_.erase(key);
    }

    void expire()
    {
        if (held_.empty())
            return; // Reading the clock would start its thread.
        int64_t oldest = awake_seconds() - kMaxHoldIdleSeconds;
        for (auto at = held_.begin(); at != held_.end();)
            at = at->second.used < oldest ? held_.erase(at) : std::next(at);
    }

  private:
    struct Hold {
        Value value;
        int64_t used;
    };
    std::map<Key, Hold> held_;
};

} // namespace dtf

#endif
