// The protocols that a ServerDef may name, and the options that their plugins take from the environment.
#ifndef DTF_ADAPTER_PROTOCOLS_H
#define DTF_ADAPTER_PROTOCOLS_H

#include <dtf/plugin.h>

#include <string>
#include <string_view>
#include <vector>

namespace dtf
{

struct Plugin {
    const char *library;
    std::vector<dtf_option> options; // The values point into the environment.
    std::string origin;              // The variables that set them, for an error message.
};

struct Protocol {
    const char *name;
    std::vector<Plugin> (*plugins)(); // In order of preference.
};

// Null if the protocol isn't ours.
const Protocol *find_protocol(std::string_view name);

} // namespace dtf

#endif
