#include "adapter/src/publications.h"

#include <dtf/transfer.h>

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
    dtf_error error;
    if (length > 0 && tensor_key_check_range(offset, length, tensor.bytes.size(), &error) != DTF_OK)
        return found(status_of(error), {});
    if (length > 0)
        tensor.bytes = tensor.bytes.substr(offset, length);
    found(absl::OkStatus(), std::move(tensor));
}

bool is_reserved(std::string_view name)
{
    constexpr std::string_view prefix = MODEL_RESERVED;
    return name.substr(0, prefix.size()) == prefix;
}

// Whether a tensor can have this name, in a receive and in the file that `dtf pull` writes.
absl::Status check_published_name(std::string_view name)
{
    if (name.empty() || name.size() > DTF_MAX_NAME || name.find('\0') != std::string_view::npos)
        return absl::InvalidArgumentError(
            absl::StrCat("a name must have 1 to ", DTF_MAX_NAME, " bytes, none of them NUL"));
    if (name == "__metadata__" || is_reserved(name))
        return absl::InvalidArgumentError("__metadata__ and names that begin with " MODEL_RESERVED
                                          " are reserved");
    return absl::OkStatus();
}

} // namespace

struct Publications::ModelRequest : catalog_request {
    std::string name_text, caller_text;
    Found found;
    std::shared_ptr<ModelRequest> self; // Until it is answered or withdrawn.
};

Publications::Publications() : catalog_(catalog_create(SILENCE_DEFAULT_TIMEOUT_MS))
{
    catalog_source source{};
    source.context = this;
    source.refresh = [](void *self, bool replace, version **made, dtf_error *error) {
        return replace ? static_cast<Publications *>(self)->make_version(made, error) : DTF_OK;
    };
    if (catalog_)
        catalog_add_source(catalog_, "", &source, nullptr, nullptr);
}

dtf_code Publications::make_version(version **made, dtf_error *error)
{
    std::unique_lock guard(lock_);
    if (tensors_.empty())
        return DTF_OK;
    auto snapshot = std::make_unique<PublishedByName>(tensors_);
    uint64_t number = last_version_ = std::max(changes_, last_version_ + 1);
    guard.unlock();

    version_store store{};
    store.memory = static_cast<const void **>(calloc(snapshot->size(), sizeof *store.memory));
    store.release = [](void *tensors) { delete static_cast<PublishedByName *>(tensors); };
    store.context = snapshot.release();
    manifest list{};
    size_t count = 0;
    for (const auto &[name, tensor] : *static_cast<PublishedByName *>(store.context)) {
        std::string metadata = encode_layout(tensor.layout);
        manifest_item item{};
        item.kind = MANIFEST_TENSOR;
        item.name = name.c_str();
        item.metadata = bytes_of(metadata);
        item.size = tensor.bytes.size();
        manifest_add(&list, &item);
        if (store.memory)
            store.memory[count++] = tensor.bytes.data();
    }
    dtf_code code = version_create(&list, number, &store, made, error);
    if (code != DTF_OK)
        store.release(store.context);
    return code;
}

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
        changes_++;
        leases_.expire();
    }
    if (catalog_)
        catalog_outdate(catalog_, "");
    for (const auto &[waiter, tensor] : ready)
        deliver_range(*tensor, waiter.offset, waiter.length, waiter.found);
    return absl::OkStatus();
}

bool Publications::unpublish(std::string_view name)
{
    {
        std::lock_guard guard(lock_);
        if (tensors_.erase(std::string(name)) == 0)
            return false;
        changes_++;
        leases_.expire();
    }
    if (catalog_)
        catalog_outdate(catalog_, "");
    return true;
}

Publications::Ticket Publications::find_in_model(const std::string &caller, const tensor_key &key,
                                                 Found found)
{
    auto request = std::make_shared<ModelRequest>();
    request->name = bytes_of(request->name_text = text_of(key.name));
    request->caller = bytes_of(request->caller_text = caller);
    request->frame = key.frame;
    request->iteration = key.iteration;
    request->offset = key.offset;
    request->length = key.length;
    request->answer = [](catalog_request *answered, const dtf_error *error) {
        std::shared_ptr<ModelRequest> self = std::move(static_cast<ModelRequest *>(answered)->self);
        Found deliver = std::move(self->found);
        std::shared_ptr<const void> owner(nullptr, [self](const void *) { catalog_done(self.get()); });
        if (error)
            return deliver(status_of(*error), {});
        tensor_metadata fields;
        int64_t dims[DTF_MAX_RANK];
        tensor_metadata_decode(self->metadata, &fields, dims, nullptr);
        std::string_view bytes(static_cast<const char *>(self->payload.data), self->payload.size);
        deliver(absl::OkStatus(), {layout_of_bytes(static_cast<uint64_t>(dims[0])), bytes, std::move(owner)});
    };
    if (!catalog_ || !catalog_claim(catalog_, request.get())) {
        found(absl::NotFoundError("the task publishes nothing under that name"), {});
        return {};
    }
    request->found = std::move(found);
    request->self = request;
    catalog_serve(request.get());
    return request;
}

Publications::Ticket Publications::find(const std::string &caller, const tensor_key &key, Found found)
{
    std::string_view name = text_of(key.name);
    if (is_reserved(name))
        return find_in_model(caller, key, std::move(found));
    std::unique_lock guard(lock_);
    if (auto at = tensors_.find(name); at != tensors_.end()) {
        Published tensor = at->second;
        guard.unlock();
        deliver_range(std::move(tensor), key.offset, key.length, found);
        return {};
    }
    if (!(key.flags & TENSOR_KEY_PUBLISHED_ONLY) && waiters_.size() < kMaxWaitingForNames) {
        Place place(name, ++tickets_);
        waiters_.emplace(place, Waiter{key.offset, key.length, std::move(found)});
        return place;
    }
    guard.unlock();
    if (key.flags & TENSOR_KEY_PUBLISHED_ONLY)
        found(absl::NotFoundError("the task publishes nothing under that name"), {});
    else
        found(absl::ResourceExhaustedError(absl::StrCat(
                  kMaxWaitingForNames,
                  " receives already wait for unpublished names on that task, which is the limit")),
              {});
    return {};
}

bool Publications::withdraw(const Ticket &ticket)
{
    if (const Place *place = std::get_if<Place>(&ticket)) {
        std::unique_lock guard(lock_);
        auto waiter = waiters_.extract(*place);
        guard.unlock();
        return !waiter.empty();
    }
    std::shared_ptr<ModelRequest> request = std::get<std::weak_ptr<ModelRequest>>(ticket).lock();
    if (!request || !catalog_withdraw(request.get()))
        return false;
    request->self = nullptr;
    return true;
}

void Publications::write_json(FILE *out)
{
    if (catalog_)
        catalog_write_json(catalog_, out);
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
