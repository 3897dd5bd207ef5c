#include "adapter/src/loan.h"

#include "adapter/src/callbacks.h"

#include "absl/strings/str_cat.h"

#include <atomic>
#include <memory>
#include <thread>

namespace dtf
{
namespace
{

// A collective that runs again uses the same keys.
std::atomic<uint64_t> loans_made{0};

} // namespace

Loan::Loan(tensorflow::CollectiveExecutorMgrInterface &executors, BufferName name,
           tensorflow::BufRendezvous::Hook *hook)
    : executor_(executors.FindOrCreate(name.step), /*inherit_ref=*/true), name_(std::move(name))
{
    std::unique_ptr<tensorflow::BufRendezvous::Hook> taken(hook);
    absl::StrAppend(&name_.key, ";loan ", loans_made++);
    // This may be the plugin's thread, and a rendezvous that has been aborted calls back at once.
    auto resume = [borrower = std::this_thread::get_id(),
                   done = std::move(taken->prod_cb)](const absl::Status &status) {
        if (!status.ok() && std::this_thread::get_id() == borrower)
            run_soon([done, status] { done(status); });
        else
            done(status);
    };
    rendezvous().ProvideBuf(name_.key, taken->prod_dev, taken->prod_ctx, taken->prod_value, taken->prod_attr,
                            std::move(resume), taken->cancellation_manager);
}

void Loan::release()
{
    rendezvous().ConsumeBuf(
        name_.key, name_.device, name_.incarnation,
        [](const absl::Status &, tensorflow::BufRendezvous::Hook *hook) {
            if (hook)
                tensorflow::BufRendezvous::DoneWithHook(hook);
        },
        /*cancellation_manager=*/nullptr);
    // If the op was cancelled, that left a consumer waiting.
    rendezvous().CancelHook(name_.key);
}

tensorflow::BufRendezvous &Loan::rendezvous()
{
    return *executor_.get()->remote_access()->buf_rendezvous();
}

} // namespace dtf
