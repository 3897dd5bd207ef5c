// Threads for what a plugin's thread may not do: TensorFlow's completions, and serialising.
#ifndef DTF_ADAPTER_CALLBACKS_H
#define DTF_ADAPTER_CALLBACKS_H

#include <functional>

namespace dtf
{

// Never runs `work` before it returns. Each fetch and request has at most two items queued.
void run_soon(std::function<void()> work);

// The same for the end of a RecvBuf, on other threads. While a collective is being aborted, TensorFlow blocks
// each of these until all of its receives are cancelled, and other transfers must not wait for that.
void run_soon_for_collective(std::function<void()> work);

} // namespace dtf

#endif
