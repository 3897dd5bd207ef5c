#include "control/collective/wire.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/message.h"

#include <stdio.h>
#include <stdlib.h>

#define JOB_PART "/job:"
#define TASK_PART "/replica:0/task:"

void wire_format_device(const char *task, char device[WIRE_DEVICE_SIZE])
{
    const char *colon = strrchr(task, ':');
    snprintf(device, WIRE_DEVICE_SIZE, JOB_PART "%.*s" TASK_PART "%s/device:" WIRE_DEVICE_TYPE ":0",
             (int)(colon - task), task, colon + 1);
}

/* A name is right if writing out what was read from it gives it back. */
static bool parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE])
{
    char text[WIRE_DEVICE_SIZE] = "";
    if (device.len == 0 || device.len >= sizeof text)
        return false;
    memcpy(text, device.data, device.len);
    const char *job = text + strlen(JOB_PART);
    const char *end = strstr(job, TASK_PART);
    if (!end || end == job || end - job > CONFIG_MAX_JOB)
        return false;
    unsigned long index = strtoul(end + strlen(TASK_PART), NULL, 10);
    snprintf(task, CONFIG_TASK_SIZE, "%.*s:%u", (int)(end - job), job, (unsigned)(index & INT32_MAX));
    wire_format_device(task, text);
    return message_text_is(device, text);
}

dtf_code wire_parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE], dtf_error *error)
{
    if (parse_device(device, task))
        return DTF_OK;
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "\"%.*s\" is not a C node's device, such as /job:worker/replica:0/task:0/device:CPU:0",
                     (int)MIN(device.len, WIRE_DEVICE_SIZE), device.len > 0 ? (const char *)device.data : "");
}

/* A cancel or a timeout is its own member's; to the others it is an abort. */
void wire_send_ending(struct held **watch, uint64_t instance, const dtf_error *cause)
{
    Collective__Ending ending = COLLECTIVE__ENDING__INIT;
    bool gave_up = cause->code == DTF_CANCELLED || cause->code == DTF_DEADLINE_EXCEEDED;
    ending.instance = instance;
    ending.code = (int32_t)(gave_up ? DTF_ABORTED : cause->code);
    ending.cause = message_text(cause->message);
    held_respond(watch, &ending.base);
}

void wire_read_ending(const Collective__Ending *ending, dtf_error *cause)
{
    bool is_error = ending->code > DTF_OK && ending->code <= DTF_UNAUTHENTICATED;
    error_format(cause, is_error ? (dtf_code)ending->code : DTF_UNKNOWN, "%.*s",
                 (int)MIN(ending->cause.len, DTF_ERROR_MESSAGE_SIZE),
                 ending->cause.len > 0 ? (const char *)ending->cause.data : "");
}
