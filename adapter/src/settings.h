// What a server takes from dtf.tensorflow.configure, and from the variables that override that.
#ifndef DTF_ADAPTER_SETTINGS_H
#define DTF_ADAPTER_SETTINGS_H

#include "absl/status/status.h"

#include <cstdint>

namespace dtf
{

struct Settings {
    bool writable_heap = true; // If not, payloads land in the plugin's own memory and are copied from there.
    uint32_t peer_timeout_ms = 0; // As in router_setup.
};

// For the servers that are created later. Any thread.
void configure(const Settings &settings);
absl::Status read_settings(Settings *settings);

} // namespace dtf

#endif
