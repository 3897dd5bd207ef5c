#include "base/error.h"
#include "control/doctor/examination.h"
#include "control/peers/directory.h"
#include "host/plugins/transports.h"

#include <dtf/diagnose.h>

#include <stdlib.h>

#define DEFAULT_TIMEOUT_MS 30000
#define RDMA "rdma"

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "diagnose: out of memory"};

/* Leaves `*survey` NULL if the transport is another. */
static dtf_code survey_if_rdma(struct examination *examination, const struct router_transport *transport,
                               char **survey, dtf_error *error)
{
    examination->rdma = transport_with_environment(transport, examination->options);
    return transport_survey(&examination->rdma, RDMA, examination->address, survey, error);
}

/* A config without RDMA is examined as if it had the plugin's defaults. */
static dtf_code survey_machine(struct examination *examination, const dtf_config *config, dtf_error *error)
{
    static const struct router_transport usual = {.plugin = "libdtf_rdma.so"};
    size_t count;
    const struct router_transport *transports = config_transports(config, &count);
    char *survey = NULL;
    dtf_code code = DTF_OK;
    for (size_t i = 0; i < count && code == DTF_OK && !survey; i++)
        code = survey_if_rdma(examination, &transports[i], &survey, error);
    bool configured = survey != NULL;
    if (code == DTF_OK && !configured)
        code = survey_if_rdma(examination, &usual, &survey, error);
    if (code != DTF_OK)
        return code;
    examination->report = json_loads(survey, 0, NULL);
    free(survey);
    if (!json_is_array(json_object_get(examination->report, "findings")))
        return error_set(error, DTF_INTERNAL, "diagnose: the survey of %s makes no sense",
                         examination->rdma.plugin);
    if (!configured)
        examination_find(examination, true, "not_configured", "the config does not ask for RDMA",
                         "export TF_CONFIG=$(jq -c '.rpc_layer = \"grpc+rdma\"' <<<\"$TF_CONFIG\")  # or the "
                         "same in the config's file");
    return DTF_OK;
}

static void try_starting(struct examination *examination)
{
    dtf_error cause;
    dtf_code code = trial_start(examination, &cause);
    examination->starts = code == DTF_OK;
    if (code == DTF_INVALID_ARGUMENT)
        examination_find(examination, true, "bad_option", cause.message,
                         "rdma link  # lists the devices and ports; correct the config, or DTF_DEVICES");
    else if (code != DTF_OK && !examination_has_failed(examination))
        examination_find(examination, true, "plugin_fails", cause.message,
                         "sudo dmesg | tail  # the driver may say more");
}

/* Without transports, and without a port, which the node itself may have. With no peer to call, it needs no
 * token. */
static dtf_code create_caller(const dtf_config *config, const char *peer, dtf_node **node, dtf_error *error)
{
    dtf_config *bare;
    dtf_code code = config_copy(config, &bare, error);
    if (code != DTF_OK)
        return code;
    dtf_config_set_listening(bare, false);
    dtf_config_clear_transports(bare);
    if (!peer)
        dtf_config_admit_anyone(bare);
    code = dtf_node_create(bare, node, error);
    dtf_config_free(bare);
    return code == DTF_OK ? dtf_node_start(*node, error) : code;
}

static dtf_code examine(struct examination *examination, const dtf_config *config, const char *peer,
                        char **json, dtf_error *error)
{
    struct peer_meaning meaning;
    dtf_code code =
        peer ? directory_locate(parts_of(examination->node)->directory, peer, &meaning, error) : DTF_OK;
    if (code != DTF_OK || (code = survey_machine(examination, config, error)) != DTF_OK)
        return code;
    json_t *report = examination->report;
    examination_set(examination, report, "address",
                    examination->address ? examination_text(examination->address) : json_null());
    try_starting(examination);
    if (peer)
        examine_peer(examination, peer);
    examination_set(examination, report, "works", json_boolean(!examination_has_failed(examination)));
    *json = examination->out_of_memory ? NULL : json_dumps(report, JSON_ENSURE_ASCII);
    return *json ? DTF_OK : error_copy(error, &no_memory);
}

dtf_code dtf_diagnose_json(const dtf_config *config, const char *peer, uint64_t timeout_ms, char **json,
                           dtf_error *error)
{
    if (!config || !json)
        return error_set(error, DTF_INVALID_ARGUMENT, "diagnose: the config or the result is NULL");
    struct examination examination = {.timeout_ms = timeout_ms != 0 ? timeout_ms : DEFAULT_TIMEOUT_MS};
    char address[ADDRESS_MAX_HOST + 1];
    dtf_code code = create_caller(config, peer, &examination.node, error);
    if (code == DTF_OK) {
        examination.address = identity_own_address(parts_of(examination.node)->self, address, sizeof address);
        code = examine(&examination, config, peer, json, error);
    }
    json_decref(examination.report);
    dtf_node_destroy(examination.node);
    return code;
}
