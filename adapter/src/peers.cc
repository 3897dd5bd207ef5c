#include "adapter/src/peers.h"

#include <algorithm>

namespace dtf
{

Peer *Peers::find(router *router, const std::string &task, const std::string &address, const Channel &channel)
{
    std::lock_guard guard(lock_);
    auto first = entries_.find(task);
    bool moved = first != entries_.end() && first->second.peer.address != address;
    std::string name = moved ? task + "@" + address : task;
    route *found = router_route(router, name.c_str());
    if (!found)
        return nullptr;

    auto [position, added] = entries_.try_emplace(name);
    Entry &entry = position->second;
    if (added) {
        entry.peer.route = found;
        entry.peer.address = address;
        entry.peer.target = channel.target;
    }
    auto is_gone = [](const auto &cache) { return cache.expired(); };
    entry.caches.erase(std::remove_if(entry.caches.begin(), entry.caches.end(), is_gone), entry.caches.end());
    entry.caches.push_back(channel.cache);
    return &entry.peer;
}

Channel Peers::channel_to(const std::string &route_name)
{
    std::lock_guard guard(lock_);
    auto position = entries_.find(route_name);
    if (position == entries_.end())
        return {};
    const Entry &entry = position->second;
    for (auto cache = entry.caches.rbegin(); cache != entry.caches.rend(); ++cache)
        if (auto alive = cache->lock())
            return {std::move(alive), entry.peer.target};
    return {};
}

} // namespace dtf
