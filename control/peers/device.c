#include "control/peers/device.h"

#include "base/error.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#define MAX_INDEX_DIGITS 10

/* Takes the text before the next separator, or all of it, off the front of `rest`. */
static dtf_bytes take_until(dtf_bytes *rest, char separator)
{
    const char *end = rest->size > 0 ? memchr(rest->data, separator, rest->size) : NULL;
    dtf_bytes part = {rest->data, end ? (size_t)(end - (const char *)rest->data) : rest->size};
    *rest = end ? (dtf_bytes){end + 1, rest->size - part.size - 1} : (dtf_bytes){"", 0};
    return part;
}

static bool take_prefix(dtf_bytes *rest, const char *prefix)
{
    size_t size = strlen(prefix);
    if (rest->size < size || memcmp(rest->data, prefix, size) != 0)
        return false;
    *rest = (dtf_bytes){(const char *)rest->data + size, rest->size - size};
    return true;
}

static bool parse_hex(dtf_bytes text, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = tolower(((const unsigned char *)text.data)[i]);
        if (!isxdigit(digit))
            return false;
        *value = *value << 4 | (uint64_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return text.size > 0 && text.size <= 2 * sizeof *value;
}

/* A negative number wraps round. */
static bool parse_decimal(dtf_bytes text, uint64_t *value)
{
    bool negative = take_prefix(&text, "-");
    *value = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = ((const unsigned char *)text.data)[i];
        if (!isdigit(digit) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, digit - '0', value))
            return false;
    }
    if (negative)
        *value = -*value;
    return text.size > 0;
}

dtf_code rendezvous_key_parse(dtf_bytes text, struct rendezvous_key *key, dtf_error *error)
{
    dtf_bytes rest = text;
    key->source = take_until(&rest, ';');
    bool has_incarnation = parse_hex(take_until(&rest, ';'), &key->incarnation);
    key->destination = take_until(&rest, ';');
    key->name = take_until(&rest, ';');
    uint64_t iteration;
    if (!has_incarnation || key->name.size == 0 || !parse_decimal(take_until(&rest, ':'), &key->frame) ||
        !parse_decimal(rest, &iteration))
        return error_set(error, DTF_INVALID_ARGUMENT, "invalid rendezvous key \"%.*s\"", NAME_ARGS(text));
    key->iteration = (int64_t)iteration;
    return DTF_OK;
}

void device_name(const char *task, char name[DEVICE_NAME_SIZE])
{
    const char *colon = strrchr(task, ':');
    snprintf(name, DEVICE_NAME_SIZE, "/job:%.*s/replica:0/task:%s/device:" DEVICE_TYPE ":0",
             (int)(colon - task), task, colon + 1);
}

dtf_code device_check_name(const struct identity *self, dtf_bytes device, dtf_error *error)
{
    const char *own = self->task ? self->device : "no device";
    if (!self->task || !bytes_equal(device, bytes_of(own)))
        return error_set(error, DTF_INVALID_ARGUMENT, "unknown device \"%.*s\"; this node has %s",
                         NAME_ARGS(device), own);
    return DTF_OK;
}

dtf_code device_check_incarnation(const struct identity *self, uint64_t incarnation, dtf_error *error)
{
    if (incarnation != 0 && incarnation != self->incarnation)
        return error_set(error, DTF_ABORTED,
                         "%s has incarnation %016" PRIx64 ", not %016" PRIx64 "; it has probably restarted",
                         self->name, self->incarnation, incarnation);
    return DTF_OK;
}

dtf_code device_task(dtf_bytes device, char task[CONFIG_TASK_SIZE], dtf_error *error)
{
    dtf_bytes job = {0};
    dtf_bytes index = {0};
    for (dtf_bytes rest = device; rest.size > 0;) {
        dtf_bytes part = take_until(&rest, '/');
        if (take_prefix(&part, "job:"))
            job = part;
        else if (take_prefix(&part, "task:"))
            index = part;
    }
    if (job.size == 0 || job.size > CONFIG_MAX_JOB || index.size == 0 || index.size > MAX_INDEX_DIGITS)
        return error_set(error, DTF_INVALID_ARGUMENT, "the device \"%.*s\" names no job and task",
                         NAME_ARGS(device));
    snprintf(task, CONFIG_TASK_SIZE, "%.*s:%.*s", (int)job.size, (const char *)job.data, (int)index.size,
             (const char *)index.data);
    return DTF_OK;
}
