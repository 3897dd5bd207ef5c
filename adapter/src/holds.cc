#include "adapter/src/holds.h"

#include <atomic>
#include <unistd.h>

extern "C" {
#include "base/thread.h"
}

namespace dtf
{
namespace
{

constexpr unsigned kAwakeStepSeconds = 2;
std::atomic<int64_t> seconds_awake;

void *count_seconds_awake(void *)
{
    for (;;) {
        sleep(kAwakeStepSeconds);
        seconds_awake += kAwakeStepSeconds;
    }
}

} // namespace

int64_t awake_seconds()
{
    static std::atomic<bool> counting;
    pthread_t thread;
    if (!counting.exchange(true))
        counting = thread_start(&thread, "dtf-holds", count_seconds_awake, nullptr, nullptr) == DTF_OK;
    return seconds_awake;
}

} // namespace dtf
