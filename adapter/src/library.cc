#include "adapter/src/library.h"

#include "adapter/src/heap.h"
#include "adapter/src/node.h"
#include "adapter/src/server.h"

#include <cstdlib>
#include <cstring>

const char *dtf_tensorflow_register(void)
{
    static const char *const error = []() -> const char * {
        if (!dtf::register_server_factory())
            return "another library has registered the protocol grpc+rdma; load only one copy of dtf";
        dtf::heap_watch();
        return nullptr;
    }();
    return error;
}

char *dtf_tensorflow_stats(void)
{
    std::string json = "[";
    for (const dtf::Node *node : dtf::all_nodes()) {
        if (!node->in_this_process())
            continue;
        std::string object = node->statistics();
        if (object.empty())
            return nullptr;
        json.append(json.size() > 1 ? ", " : "").append(object);
    }
    return strdup(json.append("]").c_str());
}

void dtf_tensorflow_free(char *text)
{
    std::free(text);
}

void dtf_tensorflow_shutdown(void)
{
    for (dtf::Node *node : dtf::all_nodes())
        node->stop();
}
