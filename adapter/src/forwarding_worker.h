// A WorkerInterface that leaves every call to TensorFlow's own, except the two that move payloads.
#ifndef DTF_ADAPTER_FORWARDING_WORKER_H
#define DTF_ADAPTER_FORWARDING_WORKER_H

#include "tensorflow/core/distributed_runtime/worker_interface.h"

namespace dtf
{

namespace tf = tensorflow;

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

    void CreateWorkerSessionAsync(const tf::CreateWorkerSessionRequest *request,
                                  tf::CreateWorkerSessionResponse *response, tf::StatusCallback done) override
    {
        stock_->CreateWorkerSessionAsync(request, response, std::move(done));
    }

    void DeleteWorkerSessionAsync(tf::CallOptions *options, const tf::DeleteWorkerSessionRequest *request,
                                  tf::DeleteWorkerSessionResponse *response, tf::StatusCallback done) override
    {
        stock_->DeleteWorkerSessionAsync(options, request, response, std::move(done));
    }

    void RegisterGraphAsync(const tf::RegisterGraphRequest *request, tf::RegisterGraphResponse *response,
                            tf::StatusCallback done) override
    {
        stock_->RegisterGraphAsync(request, response, std::move(done));
    }

    void DeregisterGraphAsync(const tf::DeregisterGraphRequest *request,
                              tf::DeregisterGraphResponse *response, tf::StatusCallback done) override
    {
        stock_->DeregisterGraphAsync(request, response, std::move(done));
    }

    void RunGraphAsync(tf::CallOptions *options, const tf::RunGraphRequest *request,
                       tf::RunGraphResponse *response, tf::StatusCallback done) override
    {
        stock_->RunGraphAsync(options, request, response, std::move(done));
    }

    void CleanupGraphAsync(const tf::CleanupGraphRequest *request, tf::CleanupGraphResponse *response,
                           tf::StatusCallback done) override
    {
        stock_->CleanupGraphAsync(request, response, std::move(done));
    }

    void CleanupAllAsync(const tf::CleanupAllRequest *request, tf::CleanupAllResponse *response,
                         tf::StatusCallback done) override
    {
        stock_->CleanupAllAsync(request, response, std::move(done));
    }

    void LoggingAsync(const tf::LoggingRequest *request, tf::LoggingResponse *response,
                      tf::StatusCallback done) override
    {
        stock_->LoggingAsync(request, response, std::move(done));
    }

    void TracingAsync(const tf::TracingRequest *request, tf::TracingResponse *response,
                      tf::StatusCallback done) override
    {
        stock_->TracingAsync(request, response, std::move(done));
    }

    void CompleteGroupAsync(tf::CallOptions *options, const tf::CompleteGroupRequest *request,
                            tf::CompleteGroupResponse *response, tf::StatusCallback done) override
    {
        stock_->CompleteGroupAsync(options, request, response, std::move(done));
    }

    void CompleteInstanceAsync(tf::CallOptions *options, const tf::CompleteInstanceRequest *request,
                               tf::CompleteInstanceResponse *response, tf::StatusCallback done) override
    {
        stock_->CompleteInstanceAsync(options, request, response, std::move(done));
    }

    void GetStepSequenceAsync(const tf::GetStepSequenceRequest *request,
                              tf::GetStepSequenceResponse *response, tf::StatusCallback done) override
    {
        stock_->GetStepSequenceAsync(request, response, std::move(done));
    }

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

} // namespace dtf

#endif
