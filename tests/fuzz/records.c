/* A frame's records: each that is accepted is within its limits, and is written back as it came. */
#include "plugin/transfer/records.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_header header;
    struct reader reader = reader_of(data, size);
    require(!wire_read_header(&reader, &header) || size >= WIRE_HEADER_SIZE);
    for (reader = reader_of(data, size); reader.left > 0;) {
        size_t left = reader.left;
        struct wire_record record = {0};
        if (!wire_read_record(&reader, &record))
            break;
        require(record.key.size <= DTF_PLUGIN_MAX_KEY && record.metadata.size <= DTF_PLUGIN_MAX_METADATA &&
                record.payload.size <= WIRE_MAX_PAYLOAD && record.target.key_count <= WIRE_MAX_BUNDLES);
        require(record.length <= UINT64_MAX - record.offset &&
                record.length <= UINT64_MAX - record.target.address);
        uint8_t copy[WIRE_FRAME_SIZE];
        struct writer writer = writer_of(copy, sizeof copy);
        wire_write_record(&writer, &record);
        require(wire_record_size(&record) == sizeof copy - writer.left);
        require(same_bytes((dtf_bytes){copy, sizeof copy - writer.left},
                           (dtf_bytes){data + size - left, left - reader.left}));
    }
    return 0;
}
