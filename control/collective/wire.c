#include "control/collective/wire.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/message.h"

#include <stdio.h>
#include <stdlib.h>

/* A name is right if writing out what was read from it gives it back. */
static bool parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE])
{
    if (device_task(message_view(device), task, NULL) != DTF_OK)
        return false;
    char *index = strrchr(task, ':') + 1;
    snprintf(index, CONFIG_TASK_SIZE - (size_t)(index - task), "%lu", strtoul(index, NULL, 10) & INT32_MAX);
    char name[DEVICE_NAME_SIZE];
    device_name(task, name);
    return message_text_is(device, name);
}

dtf_code wire_parse_device(ProtobufCBinaryData device, char task[CONFIG_TASK_SIZE], dtf_error *error)
{
    if (parse_device(device, task))
        return DTF_OK;
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "\"%.*s\" is not a C node's device, such as /job:worker/replica:0/task:0/device:CPU:0",
                     (int)MIN(device.len, DEVICE_NAME_SIZE), device.len > 0 ? (const char *)device.data : "");
}

bool wire_park(struct collectives *part, struct server_call *call, struct parked **slot,
               void (*lost)(struct parked *parked), void *owner)
{
    static const dtf_error replaced = {DTF_ABORTED, "the same task has made the call again"};
    struct parked *parked = parked_create(&part->scheduler, call, sizeof *parked);
    if (!parked)
        return false;
    parked_refuse(*slot, &replaced);
    return parked_wait(parked, &(struct parking){.slot = slot, .abandoned = lost, .owner = owner}, NULL) ==
           DTF_OK;
}

/* A cancel or a timeout is its own member's; to the others it is an abort. */
void wire_send_ending(struct parked *watch, uint64_t instance, const dtf_error *cause)
{
    Collective__Ending ending = COLLECTIVE__ENDING__INIT;
    bool gave_up = cause->code == DTF_CANCELLED || cause->code == DTF_DEADLINE_EXCEEDED;
    ending.instance = instance;
    ending.code = (int32_t)(gave_up ? DTF_ABORTED : cause->code);
    ending.cause = message_text(cause->message);
    parked_answer(watch, &ending.base);
}

void wire_read_ending(const Collective__Ending *ending, dtf_error *cause)
{
    bool is_error = ending->code > DTF_OK && ending->code <= DTF_UNAUTHENTICATED;
    error_format(cause, is_error ? (dtf_code)ending->code : DTF_UNKNOWN, "%.*s",
                 (int)MIN(ending->cause.len, DTF_ERROR_MESSAGE_SIZE),
                 ending->cause.len > 0 ? (const char *)ending->cause.data : "");
}
