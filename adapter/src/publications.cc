#include "adapter/src/publications.h"

#include "adapter/src/checkpoint.h"

#include "absl/strings/str_cat.h"
#include "tensorflow/core/platform/random.h"

namespace dtf
{
namespace
{

constexpr size_t kMaxPublished = 1 << 20;
constexpr size_t kMaxWaitingForNames = 1 << 18;

void deliver_range(Published tensor, uint64_t offset, uint64_t length, const Publications::Found &found)
{
    uint64_t size = tensor.bytes.size();
    if (length > 0 && (offset > size || length > size - offset))
        return found(absl::OutOfRangeError(absl::StrCat(length, " bytes at offset ", offset,
                                                        " lie outside the tensor, which has ", size)),
                     {});
    if (length > 0)
        tensor.bytes = tensor.bytes.substr(offset, length);
    found(absl::OkStatus(), std::move(tensor));
}

// A pull's last request is for the first byte of the header.
bool ends_pull(const tensor_key &key)
{
    std::string_view name = text_of(key.name);
    return key.offset == 0 && key.length == 1 && name != kManifestName &&
           name.substr(0, kReservedPrefix.size()) == kReservedPrefix;
}

} // namespace

absl::Status Publications::publish(const PublishedByName &tensors)
{
    for (const auto &[name, tensor] : tensors)
        if (absl::Status checked = check_published_name(name); !checked.ok())
            return checked;
    std::vector<std::pair<Waiter, const Published *>> ready;
    {
        std::lock_guard guard(lock_);
        size_t count = tensors_.size();
        for (const auto &[name, tensor] : tensors)
            count += 1 - tensors_.count(name);
        if (count > kMaxPublished)
            return absl::ResourceExhaustedError(
                absl::StrCat("at most ", kMaxPublished, " tensors can be published"));
        for (const auto &[name, tensor] : tensors) {
            tensors_[name] = tensor;
            for (auto at = waiters_.lower_bound({name, 0}); at != waiters_.end() && at->first.first == name;
                 at = waiters_.erase(at))
                ready.emplace_back(std::move(at->second), &tensor);
        }
        changed();
    }
    for (const auto &[waiter, tensor] : ready)
        deliver_range(*tensor, waiter.offset, waiter.length, waiter.found);
    return absl::OkStatus();
}

bool Publications::unpublish(std::string_view name)
{
    std::lock_guard guard(lock_);
    if (tensors_.erase(std::string(name)) == 0)
        return false;
    changed();
    return true;
}

void Publications::changed()
{
    with_manifest_ = nullptr;
    pulls_.expire();
    leases_.expire();
}

absl::Status Publications::begin_pull(const Puller &puller)
{
    if (!with_manifest_) {
        auto version = std::make_shared<PublishedByName>(tensors_);
        if (absl::Status added = add_manifest(version.get()); !added.ok())
            return added;
        with_manifest_ = std::move(version);
    }
    if (!pulls_.put(puller, {with_manifest_, {}}))
        return absl::ResourceExhaustedError(
            absl::StrCat(kMaxHolds, " pulls are under way, which is the limit"));
    return absl::OkStatus();
}

// A pull asks for ranges of names, so it is shown the version whose manifest it read. If it loses its hold
// and that version is replaced, its last request finds no header, and it discards its file.
//
// The pull may have been killed, and the request be another's under the same name. A pull takes only an empty
// tensor whole, and reads nothing twice, so no other reader can keep its version alive.
bool Publications::continue_pull(const Puller &puller, const tensor_key &key, Published *tensor)
{
    Pull *pull = pulls_.find(puller);
    if (!pull)
        return false;
    auto found = pull->version->find(text_of(key.name));
    if (found == pull->version->end() || (key.length == 0 && !found->second.bytes.empty()))
        return false;
    *tensor = found->second;
    auto [reached, first] = pull->reached.try_emplace(&found->second, 0);
    if (ends_pull(key)) {
        pulls_.end(puller);
    } else if (first || key.offset + key.length > reached->second) {
        reached->second = key.offset + key.length;
        pulls_.use(puller);
    }
    return true;
}

absl::Status Publications::look_up(const std::string &caller, const tensor_key &key, Published *tensor)
{
    std::string_view name = text_of(key.name);
    if (key.flags & TENSOR_KEY_PUBLISHED_ONLY) {
        Puller puller(caller, key.step);
        if (name == kManifestName)
            if (absl::Status begun = begin_pull(puller); !begun.ok())
                return begun;
        if (continue_pull(puller, key, tensor))
            return absl::OkStatus();
    }
    const PublishedByName &visible = with_manifest_ ? *with_manifest_ : tensors_;
    auto found = visible.find(name);
    if (found == visible.end())
        return absl::NotFoundError("the task publishes nothing under that name");
    *tensor = found->second;
    return absl::OkStatus();
}

Publications::Ticket Publications::find(const std::string &caller, const tensor_key &key, Found found)
{
    Published tensor;
    std::unique_lock guard(lock_);
    absl::Status status = look_up(caller, key, &tensor);
    if (absl::IsNotFound(status) && !(key.flags & TENSOR_KEY_PUBLISHED_ONLY)) {
        if (waiters_.size() < kMaxWaitingForNames) {
            Ticket ticket(text_of(key.name), ++tickets_);
            waiters_.emplace(ticket, Waiter{key.offset, key.length, std::move(found)});
            return ticket;
        }
        status = absl::ResourceExhaustedError(
            absl::StrCat(kMaxWaitingForNames,
                         " receives already wait for unpublished names on that task, which is the limit"));
    }
    guard.unlock();
    if (status.ok())
        deliver_range(std::move(tensor), key.offset, key.length, found);
    else
        found(status, {});
    return {};
}

bool Publications::withdraw(const Ticket &ticket)
{
    std::unique_lock guard(lock_);
    auto waiter = waiters_.extract(ticket);
    guard.unlock();
    return !waiter.empty();
}

uint64_t Publications::lend(Published part)
{
    // Random, so that a lease from before a restart names nothing.
    uint64_t lease = tensorflow::random::New64() | 1;
    std::lock_guard guard(lock_);
    return leases_.put(lease, std::move(part)) ? lease : 0;
}

bool Publications::find_lent(uint64_t lease, Published *part)
{
    std::lock_guard guard(lock_);
    const Published *lent = leases_.use(lease);
    if (lent)
        *part = *lent;
    return lent != nullptr;
}

void Publications::end_lease(uint64_t lease)
{
    std::lock_guard guard(lock_);
    leases_.end(lease);
}

Publications &publications()
{
    static Publications *const instance = new Publications; // Servers outlive static destructors.
    return *instance;
}

std::string published_metadata(tensor_key_kind kind, const Published &part)
{
    return kind == TENSOR_KEY_RECV_TENSOR ? encode_layout(part.layout) : std::string();
}

} // namespace dtf
