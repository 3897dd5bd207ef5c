#include "control/peers/introduction.h"

#include "base/bytes.h"
#include "control/rpc/address.h"

#define HEAD_SIZE 9

void introduction_update(const struct identity *self, struct client *client)
{
    const struct config_task *task = self->task && self->task->address ? self->task : NULL;
    const char *address = task ? task->address : "";
    unsigned flags = task && task->port == 0 ? INTRODUCTION_ANY_PORT : 0;
    if (task && self->address) {
        address = self->address;
        flags |= INTRODUCTION_LISTENS;
        if (address_is_numeric(task->host) && strcmp(config_listen_host(self->config), task->host) == 0)
            flags |= INTRODUCTION_HOLDS_ADDRESS;
    }
    uint8_t bytes[HEAD_SIZE + sizeof self->name + ADDRESS_SIZE];
    struct writer writer = writer_of(bytes, sizeof bytes);
    write_u64(&writer, self->incarnation);
    write_u8(&writer, (uint8_t)flags);
    write_bytes(&writer, self->name, strlen(self->name) + 1);
    write_bytes(&writer, address, strlen(address) + 1);
    client_introduce(client, (dtf_bytes){bytes, sizeof bytes - writer.left});
}

/* NULL unless it ends within `capacity` bytes. */
static const char *read_text(struct reader *reader, size_t capacity)
{
    size_t length = reader->left > 0 ? strnlen((const char *)reader->at, reader->left) : 0;
    return length < capacity ? read_span(reader, length + 1) : NULL;
}

bool introduction_read(dtf_bytes bytes, struct introduction *introduction)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    introduction->incarnation = read_u64(&reader);
    introduction->flags = read_u8(&reader);
    introduction->name = read_text(&reader, ROUTER_MAX_TASK + 1);
    introduction->address = read_text(&reader, ADDRESS_SIZE);
    return introduction->name && introduction->name[0] && introduction->address;
}
