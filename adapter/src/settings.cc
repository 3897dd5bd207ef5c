#include "adapter/src/settings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include <cstdlib>
#include <mutex>

namespace dtf
{
namespace
{

std::mutex configured_lock;
Settings configured;

absl::Status override_switch(const char *variable, bool *setting)
{
    const char *value = std::getenv(variable);
    if (!value || !value[0])
        return absl::OkStatus();
    std::string word = absl::AsciiStrToLower(value);
    *setting = word == "1" || word == "true" || word == "yes" || word == "on";
    if (*setting || word == "0" || word == "false" || word == "no" || word == "off")
        return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("read ", variable, ": \"", value, "\" is neither 0 nor 1"));
}

} // namespace

void configure(const Settings &settings)
{
    std::lock_guard guard(configured_lock);
    configured = settings;
}

absl::Status read_settings(Settings *settings)
{
    std::lock_guard guard(configured_lock);
    *settings = configured;
    return override_switch("DTF_WRITABLE_HEAP", &settings->writable_heap);
}

} // namespace dtf
