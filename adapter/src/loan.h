// A collective's buffer, while a peer is receiving it.
#ifndef DTF_ADAPTER_LOAN_H
#define DTF_ADAPTER_LOAN_H

#include "tensorflow/core/common_runtime/buf_rendezvous.h"
#include "tensorflow/core/framework/collective.h"

#include <string>

namespace dtf
{

struct BufferName {
    int64_t step;
    std::string key;
    std::string device;
    uint64_t incarnation;
};

// The collective must wait for the peer, as a reference doesn't keep the buffer from being overwritten:
// all-to-all copies its result over its input, and ops write to the parts of a scoped allocation in place.
// Yet it must be resumed as soon as it times out or is cancelled, as its op's context is then freed. So the
// hook goes back into the rendezvous under another key, where TensorFlow treats it as not yet taken.
class Loan
{
  public:
    // Takes over `hook`. Its tensor may be freed at any time afterwards, so take a reference first.
    Loan(tensorflow::CollectiveExecutorMgrInterface &executors, BufferName name,
         tensorflow::BufRendezvous::Hook *hook);

    // Resumes the collective on this thread, unless it has been aborted. Call it once.
    void release();

  private:
    tensorflow::BufRendezvous &rendezvous();

    tensorflow::CollectiveExecutor::Handle executor_;
    BufferName name_;
};

} // namespace dtf

#endif
