/* What names a tensor and describes it: TensorFlow's rendezvous key, and the plugins' key and metadata. */
#include "control/peers/device.h"
#include "host/tensor_wire.h"
#include "tests/fuzz/fuzz.h"

static void check_rendezvous_key(const uint8_t *data, size_t size)
{
    struct rendezvous_key key;
    dtf_error error;
    if (rendezvous_key_parse((dtf_bytes){data, size}, &key, &error) != DTF_OK)
        return;
    require(lies_within(key.source, data, size) && lies_within(key.destination, data, size) &&
            lies_within(key.name, data, size));
    require(key.name.size > 0 && !memchr(key.name.data, ';', key.name.size));
}

static void check_tensor_key(const uint8_t *data, size_t size)
{
    struct tensor_key key;
    struct tensor_key again;
    dtf_error error;
    if (tensor_key_decode((dtf_bytes){data, size}, &key, &error) != DTF_OK || size > DTF_PLUGIN_MAX_KEY)
        return;
    require(lies_within(key.name, data, size) && lies_within(key.device, data, size));
    require(key.length <= UINT64_MAX - key.offset);
    uint8_t copy[DTF_PLUGIN_MAX_KEY];
    dtf_bytes encoded = {copy, tensor_key_encode(&key, copy, sizeof copy)};
    require(tensor_key_decode(encoded, &again, &error) == DTF_OK);
    require(key.kind == again.kind && key.step == again.step && key.length == again.length &&
            same_bytes(key.name, again.name) && same_bytes(key.device, again.device));
}

static void check_metadata(const uint8_t *data, size_t size)
{
    struct tensor_metadata metadata;
    int64_t dims[DTF_MAX_RANK];
    dtf_error error;
    if (tensor_metadata_decode((dtf_bytes){data, size}, &metadata, dims, &error) != DTF_OK)
        return;
    require(metadata.rank <= DTF_MAX_RANK && TENSOR_METADATA_SIZE(metadata.rank) <= size);
    int64_t elements = 1;
    /* The product of an empty shape fits, wherever its zero is. */
    for (uint32_t i = 0; i < metadata.rank; i++)
        elements &= dims[i] != 0;
    for (uint32_t i = 0; i < metadata.rank; i++)
        require(dims[i] >= 0 && !__builtin_mul_overflow(elements, dims[i], &elements));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_rendezvous_key(data, size);
    check_tensor_key(data, size);
    check_metadata(data, size);
    return 0;
}
