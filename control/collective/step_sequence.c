/* GetStepSequence: where the steps of a key begin, as a member asks it and a leader answers. */
#include "base/error.h"
#include "control/collective/group.h"
#include "control/collective/leader.h"
#include "control/peers/calls.h"
#include "control/rpc/message.h"

#define MAX_STEP_KEYS 1024
#define STEP_BITS 56

/* A sequence is a function of the key and the incarnation, so there is nothing to keep. */
void step_sequence_serve(void *context, struct server_call *call, void *request)
{
    const struct identity *self = parts_of(context)->self;
    const Collective__GetStepSequenceRequest *asked = request;
    if (asked->n_graph_key > MAX_STEP_KEYS) {
        dtf_error error;
        error_format(&error, DTF_INVALID_ARGUMENT, "GetStepSequence takes at most %d keys", MAX_STEP_KEYS);
        server_call_finish(call, &error);
        return;
    }
    Collective__StepSequence sequences[MAX_STEP_KEYS];
    Collective__StepSequence *pointers[MAX_STEP_KEYS];
    for (size_t i = 0; i < asked->n_graph_key; i++) {
        collective__step_sequence__init(pointers[i] = &sequences[i]);
        sequences[i].graph_key = asked->graph_key[i];
        sequences[i].next_step_id =
            (int64_t)(hash_word(~self->incarnation, (uint64_t)asked->graph_key[i]) >> (64 - STEP_BITS));
    }
    Collective__GetStepSequenceResponse response = COLLECTIVE__GET_STEP_SEQUENCE_RESPONSE__INIT;
    response.n_step_sequence = asked->n_graph_key;
    response.step_sequence = pointers;
    server_call_respond(call, &response.base);
}

dtf_code dtf_group_step_sequence(dtf_group *group, int64_t key, uint64_t timeout_ms, int64_t *first_step,
                                 dtf_error *error)
{
    if (!group || !first_step)
        return error_set(error, DTF_INVALID_ARGUMENT, "get a step sequence: the group or the result is NULL");
    Collective__GetStepSequenceRequest request = COLLECTIVE__GET_STEP_SEQUENCE_REQUEST__INIT;
    request.n_graph_key = 1;
    request.graph_key = &key;
    struct call_spec spec = {.action = "get a step sequence from",
                             .task = group->leader,
                             .method = METHOD_GET_STEP_SEQUENCE,
                             .response_type = &collective__get_step_sequence_response__descriptor,
                             .deadline_ns = deadline_after(timeout_ms)};
    void *answer;
    dtf_code code = call_wait(group->part->calls, &spec, &request.base, &answer, error);
    if (code != DTF_OK)
        return code;
    const Collective__GetStepSequenceResponse *response = answer;
    if (response->n_step_sequence == 1 && response->step_sequence[0]->graph_key == key)
        *first_step = response->step_sequence[0]->next_step_id;
    else
        code = error_set(error, DTF_INTERNAL, "get a step sequence from %s: the reply is for other keys",
                         group->leader);
    message_free(answer);
    return code;
}
