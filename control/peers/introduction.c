#include "control/peers/introduction.h"

#include "base/bytes.h"
#include "control/rpc/address.h"
#include "control/rpc/client.h"

#define HEAD_SIZE 9

void introduction_update(dtf_node *node)
{
    const struct config_task *task = node->self && node->self->address ? node->self : NULL;
    const char *address = task ? task->address : "";
    unsigned flags = task && task->port == 0 ? INTRODUCTION_ANY_PORT : 0;
    if (task && node->server) {
        address = node->address;
        flags |= INTRODUCTION_LISTENS;
        if (address_is_numeric(task->host) && strcmp(config_listen_host(node->config), task->host) == 0)
            flags |= INTRODUCTION_HOLDS_ADDRESS;
    }
    uint8_t bytes[HEAD_SIZE + sizeof node->name + ADDRESS_SIZE];
    struct writer writer = writer_of(bytes, sizeof bytes);
    write_u64(&writer, node->incarnation);
    write_u8(&writer, (uint8_t)flags);
    write_bytes(&writer, node->name, strlen(node->name) + 1);
    write_bytes(&writer, address, strlen(address) + 1);
    client_introduce(node->client, (dtf_bytes){bytes, sizeof bytes - writer.left});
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
