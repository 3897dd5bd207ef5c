#include "adapter/src/callbacks.h"

#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/env.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace dtf
{
namespace
{

constexpr int kMinCallbackThreads = 4;
constexpr int kMaxCallbackThreads = 16;

// Not TensorFlow's compute pool, all of whose threads may be in kernels that wait for a tensor. Nor another
// pool of that class, which runs work on the caller's thread when its queues are full.
class CallbackPool
{
  public:
    CallbackPool()
    {
        int count =
            std::clamp(tensorflow::port::NumSchedulableCPUs(), kMinCallbackThreads, kMaxCallbackThreads);
        for (int i = 0; i < count; i++)
            threads_.emplace_back(
                tensorflow::Env::Default()->StartThread({}, "dtf-callbacks", [this] { run(); }));
    }

    void add(std::function<void()> work)
    {
        {
            std::lock_guard guard(lock_);
            queue_.push_back(std::move(work));
        }
        filled_.notify_one();
    }

  private:
    std::function<void()> take()
    {
        std::unique_lock guard(lock_);
        filled_.wait(guard, [this] { return !queue_.empty(); });
        std::function<void()> work = std::move(queue_.front());
        queue_.pop_front();
        return work;
    }

    [[noreturn]] void run()
    {
        for (;;)
            take()();
    }

    std::mutex lock_;
    std::condition_variable filled_;
    std::deque<std::function<void()>> queue_;
    std::vector<std::unique_ptr<tensorflow::Thread>> threads_;
};

} // namespace

void run_soon(std::function<void()> work)
{
    // Never destroyed: work may be running when the process exits.
    static CallbackPool *const pool = new CallbackPool;
    pool->add(std::move(work));
}

void run_soon_for_collective(std::function<void()> work)
{
    static CallbackPool *const pool = new CallbackPool;
    pool->add(std::move(work));
}

} // namespace dtf
