#include "adapter/src/library.h"

#include "adapter/src/heap.h"
#include "adapter/src/node.h"
#include "adapter/src/publications.h"
#include "adapter/src/server.h"
#include "adapter/src/settings.h"

#include <cstdlib>
#include <cstring>

namespace
{

// The last reader may be a plugin's thread, which can't wait for Python's lock to free an array.
struct Released {
    std::mutex lock;
    std::vector<uint64_t> tokens;
};

Released &released()
{
    static Released *const instance = new Released;
    return *instance;
}

std::shared_ptr<const void> owner_of(uint64_t token)
{
    return {nullptr, [token](const void *) {
                std::lock_guard guard(released().lock);
                released().tokens.push_back(token);
            }};
}

} // namespace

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

void dtf_tensorflow_configure(bool writable_heap, int peer_timeout_ms)
{
    dtf::configure({writable_heap, static_cast<uint32_t>(peer_timeout_ms)});
}

char *dtf_tensorflow_stats(void)
{
    // A forked child has its parent's servers, but none of their threads.
    if (fork_is_child)
        return strdup("[]");
    std::string json = "[";
    for (const dtf::Node *node : dtf::all_nodes()) {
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

dtf_code dtf_tensorflow_publish(const dtf_tensorflow_publication *list, size_t count, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("publish", error);
    dtf::PublishedByName tensors;
    absl::Status status;
    for (const auto *given = list; given != list + count; given++) {
        dtf::Published &tensor = tensors[std::string(given->name, given->name_size)];
        tensor.owner = owner_of(given->token);
        tensor.bytes = {given->data, given->size};
        tensor.layout.dtype = static_cast<tensorflow::DataType>(given->dtype);
        status.Update(
            tensorflow::TensorShapeUtils::MakeShape(given->shape, given->rank, &tensor.layout.shape));
    }
    if (status.ok())
        status = dtf::publications().publish(tensors);
    *error = dtf::error_of(status.code(), status.message());
    return error->code;
}

bool dtf_tensorflow_unpublish(const char *name, size_t name_size)
{
    return !fork_is_child && dtf::publications().unpublish({name, name_size});
}

uint64_t dtf_tensorflow_next_released(void)
{
    std::lock_guard guard(released().lock);
    if (released().tokens.empty())
        return 0;
    uint64_t token = released().tokens.back();
    released().tokens.pop_back();
    return token;
}

void dtf_tensorflow_shutdown(void)
{
    for (dtf::Node *node : dtf::all_nodes())
        node->stop();
}
