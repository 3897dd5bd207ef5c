#include "adapter/src/server.h"

#include "adapter/src/names.h"
#include "adapter/src/node.h"
#include "adapter/src/worker.h"
#include "adapter/src/worker_cache.h"

#include "tensorflow/core/distributed_runtime/rpc/grpc_server_lib.h"
#include "tensorflow/core/distributed_runtime/server_lib.h"

namespace dtf
{
namespace
{

// TensorFlow can't destroy a server that has started, so this grows no faster than its own leak.
struct Nodes {
    std::mutex lock;
    std::vector<Node *> list;
};

Nodes &nodes()
{
    static Nodes *const instance = new Nodes;
    return *instance;
}

std::string without_brackets(const std::string &host)
{
    bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
    return bracketed ? host.substr(1, host.size() - 2) : host;
}

class Server final : public tensorflow::GrpcServer
{
  public:
    // `node` must outlive it.
    Server(const tensorflow::ServerDef &definition, Node &node)
        : GrpcServer(definition, tensorflow::Env::Default()), node_(node)
    {
    }

    ~Server() override
    {
        node_.stop();
        if (!fork_is_child)
            fork_close_in_child(&port_, {}, false);
    }

    absl::Status open(tensorflow::DeviceMgr *devices)
    {
        const tensorflow::ServerDef &definition = server_def();
        std::string host;
        int port;
        TF_RETURN_IF_ERROR(GetHostAndPort(definition, &host, &port));
        TF_RETURN_IF_ERROR(
            node_.open(task_name(definition.job_name(), definition.replica(), definition.task_index()),
                       without_brackets(host)));

        tensorflow::GrpcServerOptions options;
        options.local_device_mgr = devices;
        options.rendezvous_mgr_func = [this](const tensorflow::WorkerEnv *env) {
            return new_rendezvous_manager(node_, env);
        };
        options.worker_func = [this](tensorflow::WorkerEnv *env, const tensorflow::ConfigProto &config) {
            auto worker = std::make_unique<Worker>(node_, env, config);
            node_.serve_with(worker.get());
            return worker;
        };
        TF_RETURN_IF_ERROR(Init(options));
        fork_close_in_child(&port_, {in6addr_any, static_cast<uint16_t>(bound_port())}, false);
        return absl::OkStatus();
    }

  private:
    // For the server's own cluster, for each update of it, and for each session that brings another.
    absl::Status WorkerCacheFactory(const tensorflow::WorkerCacheFactoryOptions &options,
                                    tensorflow::WorkerCacheInterface **cache) override
    {
        tensorflow::WorkerCacheInterface *stock = nullptr;
        TF_RETURN_IF_ERROR(GrpcServer::WorkerCacheFactory(options, &stock));
        *cache = wrap_worker_cache(node_, options.cluster_def,
                                   std::unique_ptr<tensorflow::WorkerCacheInterface>(stock));
        return absl::OkStatus();
    }

    Node &node_;
    fork_sockets port_{};
};

class ServerFactory final : public tensorflow::ServerFactory
{
  public:
    bool AcceptsOptions(const tensorflow::ServerDef &definition) override
    {
        return find_protocol(definition.protocol()) != nullptr;
    }

    absl::Status NewServer(const tensorflow::ServerDef &definition, const Options &options,
                           std::unique_ptr<tensorflow::ServerInterface> *created) override
    {
        dtf_error refusal;
        if (fork_is_child && fork_refuse("start a server", &refusal) != DTF_OK)
            return status_of(refusal);
        fork_watch();
        auto node = std::make_unique<Node>(*find_protocol(definition.protocol()));
        auto server = std::make_unique<Server>(definition, *node);
        TF_RETURN_IF_ERROR(server->open(options.local_device_mgr));
        *created = std::move(server);
        std::lock_guard guard(nodes().lock);
        nodes().list.push_back(node.release());
        return absl::OkStatus();
    }
};

} // namespace

bool register_server_factory()
{
    auto *factory = new ServerFactory; // TensorFlow keeps it for good.
    tensorflow::ServerFactory::Register("DTF_SERVER", factory);
    tensorflow::ServerDef probe;
    probe.set_protocol("grpc+rdma");
    tensorflow::ServerFactory *found = nullptr;
    return tensorflow::ServerFactory::GetFactory(probe, &found).ok() && found == factory;
}

std::vector<Node *> all_nodes()
{
    std::lock_guard guard(nodes().lock);
    return nodes().list;
}

} // namespace dtf
