// The tasks that a server fetches from.
//
// A name alone does not say which process is meant: each of a server's sessions may have a cluster of its
// own, and an update may move a name. So a peer is a name at an address.
#ifndef DTF_ADAPTER_PEERS_H
#define DTF_ADAPTER_PEERS_H

#include "adapter/src/host.h"

#include "tensorflow/core/distributed_runtime/worker_cache.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace dtf
{

// Lives as long as its Peers.
struct Peer {
    struct route *route = nullptr;
    std::string address;
    std::string target;              // As TensorFlow names it: "/job:ps/replica:0/task:0".
    std::atomic<bool> warned{false}; // That some of its payloads go over gRPC.
};

// TensorFlow's own way to call a peer.
struct Channel {
    std::shared_ptr<tensorflow::WorkerCacheInterface> cache;
    std::string target;
};

class Peers
{
  public:
    // Finds or adds the peer, and notes that `channel` reaches it for as long as others keep its cache. The
    // route has the task's name, or "NAME@ADDRESS" if another address had that first. Null if the router
    // can't take it.
    Peer *find(router *router, const std::string &task, const std::string &address, const Channel &channel);

    // The newest live channel to a route's peer. Its cache is null if there is none.
    Channel channel_to(const std::string &route_name);

  private:
    struct Entry {
        Peer peer;
        std::vector<std::weak_ptr<tensorflow::WorkerCacheInterface>> caches; // Oldest first.
    };

    std::mutex lock_;
    std::map<std::string, Entry> entries_; // By the name of their route, so at most ROUTER_MAX_ROUTES.
};

} // namespace dtf

#endif
