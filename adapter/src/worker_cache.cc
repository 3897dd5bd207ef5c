#include "adapter/src/worker_cache.h"

#include "adapter/src/callbacks.h"
#include "adapter/src/forwarding_worker.h"
#include "adapter/src/names.h"
#include "adapter/src/receive.h"

#include "tensorflow/core/distributed_runtime/worker_cache_wrapper.h"

#include <unordered_map>

namespace dtf
{
namespace
{

class WorkerCache final : public tf::WorkerCacheWrapper
{
  public:
    WorkerCache(Node &node, const tf::ClusterDef &cluster, std::unique_ptr<tf::WorkerCacheInterface> stock)
        : WorkerCacheWrapper(stock.get()), node_(node), stock_(std::move(stock))
    {
        for (const tf::JobDef &job : cluster.job())
            for (const auto &task : job.tasks())
                addresses_[{job.name(), task.first}] = task.second;
    }

    ~WorkerCache() override
    {
        timeline_.ClearLogs();
    }

    tf::WorkerInterface *GetOrCreateWorker(const std::string &target) override
    {
        tf::WorkerInterface *worker = stock_->GetOrCreateWorker(target);
        return worker ? new RemoteWorker(*this, target, worker) : nullptr;
    }

    void ReleaseWorker(const std::string &target, tf::WorkerInterface *worker) override
    {
        if (!worker)
            return;
        std::unique_ptr<RemoteWorker> ours(static_cast<RemoteWorker *>(worker));
        stock_->ReleaseWorker(target, ours->stock());
    }

    void SetLogging(bool active) override
    {
        stock_->SetLogging(active);
        timeline_.SetLogging(active);
    }

    void ClearLogs() override
    {
        stock_->ClearLogs();
        timeline_.ClearLogs();
    }

    bool RetrieveLogs(int64_t step, tf::StepStats *stats) override
    {
        bool found = stock_->RetrieveLogs(step, stats);
        tf::StepStats ours;
        if (!timeline_.RetrieveLogs(step, &ours))
            return found;
        stats->MergeFrom(ours);
        return true;
    }

  private:
    class RemoteWorker final : public ForwardingWorker
    {
      public:
        RemoteWorker(WorkerCache &cache, const std::string &target, tf::WorkerInterface *worker)
            : ForwardingWorker(worker), cache_(cache), target_(target)
        {
        }

        void RecvTensorAsync(tf::CallOptions *options, const tf::RecvTensorRequest *request,
                             tf::TensorResponse *response, tf::StatusCallback done) override
        {
            if (Peer *peer = cache_.peer(target_))
                receive_tensor({cache_.node_, *peer, *stock()}, cache_.timeline_, options, request, response,
                               std::move(done));
            else
                refuse(std::move(done));
        }

        void RecvBufAsync(tf::CallOptions *options, const tf::RecvBufRequest *request,
                          tf::RecvBufResponse *response, tf::StatusCallback done) override
        {
            if (Peer *peer = cache_.peer(target_))
                receive_buffer({cache_.node_, *peer, *stock()}, options, request, response, std::move(done));
            else
                refuse(std::move(done));
        }

      private:
        // TensorFlow hangs if `done` runs inside its call.
        void refuse(tf::StatusCallback done) const
        {
            absl::Status status = absl::ResourceExhaustedError(
                absl::StrCat("receive from ", target_, ": its name and address are over ", ROUTER_MAX_TASK,
                             " bytes long, or this server has its limit of ", ROUTER_MAX_ROUTES, " peers"));
            run_soon([status, done = std::move(done)] { done(status); });
        }

        WorkerCache &cache_;
        const std::string target_;
    };

    // For a target that the stock cache has a worker for, which is therefore in the cluster.
    Peer *peer(const std::string &target)
    {
        std::lock_guard guard(lock_);
        Peer *&known = peers_[target];
        if (!known) {
            DeviceName task = parse_device(target);
            known = node_.peers().find(node_.router(), task_name(task), addresses_[{task.job, task.task}],
                                       {stock_, target});
        }
        return known;
    }

    Node &node_;
    const std::shared_ptr<tf::WorkerCacheInterface> stock_; // A handshake may keep it for a while.
    tf::WorkerCacheLogger timeline_;
    std::mutex lock_;
    std::map<std::pair<std::string, int>, std::string> addresses_; // By job and index.
    std::unordered_map<std::string, Peer *> peers_;
};

} // namespace

tf::WorkerCacheInterface *wrap_worker_cache(Node &node, const tf::ClusterDef &cluster,
                                            std::unique_ptr<tf::WorkerCacheInterface> stock)
{
    return new WorkerCache(node, cluster, std::move(stock));
}

} // namespace dtf
