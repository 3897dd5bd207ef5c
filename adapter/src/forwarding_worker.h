// A WorkerInterface that leaves every call to TensorFlow's own, except the two that move payloads.
#ifndef DTF_ADAPTER_FORWARDING_WORKER_H
#define DTF_ADAPTER_FORWARDING_WORKER_H

#include "tensorflow/core/distributed_runtime/worker_interface.h"

namespace dtf
{

namespace tf = tensorflow;

#define FORWARD(Call)                                                                                        \
    void Call##Async(const tf::Call##Request *request, tf::Call##Response *response,                         \
                     tf::StatusCallback done) override                                                       \
    {                                                                                                        \
        stock_->Call##Async(request, response, std::move(done));                                             \
    }

#define FORWARD_WITH_OPTIONS(Call)                                                                           \
    void Call##Async(tf::CallOptions *options, const tf::Call##Request *request,                             \
                     tf::Call##Response *response, tf::StatusCallback done) override                         \
    {                                                                                                        \
        stock_->Call##Async(options, request, response, std::move(done));                                    \
    }

class ForwardingWorker : public tf::WorkerInterface
{
  public:
    explicit ForwardingWorker(tf::WorkerInterface *worker) : stock_(worker)
    {
    }

    tf::WorkerInterface *stock() const
    {
        return stock_;
    }

    void GetStatusAsync(tf::CallOptions *options, const tf::GetStatusRequest *request,
                        tf::GetStatusResponse *response, bool fail_fast, tf::StatusCallback done) override
    {
        stock_->GetStatusAsync(options, request, response, fail_fast, std::move(done));
    }

    FORWARD(CreateWorkerSession)
    FORWARD(RegisterGraph)
    FORWARD(DeregisterGraph)
    FORWARD(CleanupGraph)
    FORWARD(CleanupAll)
    FORWARD(Logging)
    FORWARD(Tracing)
    FORWARD(GetStepSequence)
    FORWARD_WITH_OPTIONS(DeleteWorkerSession)
    FORWARD_WITH_OPTIONS(RunGraph)
    FORWARD_WITH_OPTIONS(CompleteGroup)
    FORWARD_WITH_OPTIONS(CompleteInstance)

    void RunGraphAsync(tf::CallOptions *options, tf::RunGraphRequestWrapper *request,
                       tf::MutableRunGraphResponseWrapper *response, tf::StatusCallback done) override
    {
        stock_->RunGraphAsync(options, request, response, std::move(done));
    }

    tf::MutableRunGraphRequestWrapper *CreateRunGraphRequest() override
    {
        return stock_->CreateRunGraphRequest();
    }

    tf::MutableRunGraphResponseWrapper *CreateRunGraphResponse() override
    {
        return stock_->CreateRunGraphResponse();
    }

  private:
    tf::WorkerInterface *const stock_;
};

#undef FORWARD
#undef FORWARD_WITH_OPTIONS

} // namespace dtf

#endif
