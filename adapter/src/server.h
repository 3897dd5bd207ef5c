// TensorFlow's gRPC server, with our worker and worker caches in it.
#ifndef DTF_ADAPTER_SERVER_H
#define DTF_ADAPTER_SERVER_H

#include <vector>

namespace dtf
{

class Node;

// Makes TensorFlow accept the protocols of protocols.h. Call once. False if its registry doesn't show them.
bool register_server_factory();

// The nodes of all servers that this process has had, oldest first. They are never destroyed.
std::vector<Node *> all_nodes();

} // namespace dtf

#endif
