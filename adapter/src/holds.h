// What is kept for readers between their requests. A reader may vanish, so a hold ends when it goes unused.
#ifndef DTF_ADAPTER_HOLDS_H
#define DTF_ADAPTER_HOLDS_H

#include "base/silence.h"

#include <chrono>
#include <map>

namespace dtf
{

constexpr size_t kMaxHolds = 65536;
constexpr std::chrono::seconds kMaxHoldIdle{SILENCE_DEFAULT_TIMEOUT_MS / 1000};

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
        held_[key] = {std::move(value), Clock::now()};
        return true;
    }

    // Does not count as a use.
    Value *find(const Key &key)
    {
        auto found = held_.find(key);
        if (found == held_.end())
            return nullptr;
        if (found->second.used >= Clock::now() - kMaxHoldIdle)
            return &found->second.value;
        held_.erase(found);
        return nullptr;
    }

    const Value *use(const Key &key)
    {
        auto found = held_.find(key);
        if (found == held_.end())
            return nullptr;
        found->second.used = Clock::now();
        return &found->second.value;
    }

    void end(const Key &key)
    {
        held_.erase(key);
    }

    void expire()
    {
        Clock::time_point oldest = Clock::now() - kMaxHoldIdle;
        for (auto at = held_.begin(); at != held_.end();)
            at = at->second.used < oldest ? held_.erase(at) : std::next(at);
    }

  private:
    using Clock = std::chrono::steady_clock;
    struct Hold {
        Value value;
        Clock::time_point used;
    };
    std::map<Key, Hold> held_;
};

} // namespace dtf

#endif
