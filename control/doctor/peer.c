/* Telling apart the ways in which a peer can be out of reach. */
#include "base/error.h"
#include "base/macros.h"
#include "control/doctor/examination.h"
#include "control/rpc/credentials.h"

#include <dtf/worker.h>

#include <stdlib.h>
#include <string.h>

#define LEAST_MTU 256
#define ETHERNET_MTU 1500
/* The headers of a RoCE packet, rounded up. */
#define HEADER_ROOM 128

struct fault {
    const char *id;
    bool of_peer; /* No other rail would fare better. */
    dtf_error problem;
    dtf_error remedy;
};

#define SAY(line, ...) error_format(&(line), DTF_UNKNOWN, __VA_ARGS__)

static void report_fault(struct examination *examination, bool fatal, const struct fault *fault)
{
    examination_find(examination, fatal, fault->id, fault->problem.message, fault->remedy.message);
}

static void explain_refusal(const dtf_node *node, const char *peer, const char *cause, struct fault *fault)
{
    const char *origin = credentials_token_origin(parts_of(node)->credentials);
    bool tokens_differ = origin && strstr(cause, "has another token");
    if (tokens_differ && strcmp(origin, "DTF_TOKEN") == 0)
        SAY(fault->remedy, "export DTF_TOKEN=PEER_TOKEN  # by default it is in ~/.config/dtf/token there");
    else if (tokens_differ)
        SAY(fault->remedy,
            "scp PEER_HOST:.config/dtf/token '%.300s'  # or set DTF_TOKEN to the same value at both ends",
            origin);
    else if (strstr(cause, "as it admits anyone"))
        SAY(fault->remedy, "env -u DTF_ADMIT dtf doctor --peer %s  # without --admit or \"admit\"", peer);
    else if (strstr(cause, "--admit anyone"))
        SAY(fault->remedy, "dtf doctor --peer %s --admit anyone  # if you trust whoever has that port", peer);
    else
        SAY(fault->remedy,
            "dtf doctor --peer %s --tls-ca FILE --tls-cert FILE --tls-key FILE --token-file FILE  # with "
            "only those that the peer uses",
            peer);
}

/* GetStatus, since TensorFlow answers that too. */
static bool answers_calls(const struct examination *examination, const char *peer, struct fault *fault)
{
    dtf_status_args args = {
        .struct_size = sizeof args, .task = peer, .timeout_ms = examination->timeout_ms, .fail_fast = true};
    dtf_task_status *status;
    dtf_error cause;
    if (dtf_get_status(examination->node, &args, &status, &cause) == DTF_OK) {
        free(status);
        return true;
    }
    fault->of_peer = true;
    if (cause.code == DTF_UNAUTHENTICATED || cause.code == DTF_PERMISSION_DENIED) {
        fault->id = "credentials_refused";
        SAY(fault->problem, "the credentials don't match those of %s: %s", peer, cause.message);
        explain_refusal(examination->node, peer, cause.message, fault);
    } else if (cause.code == DTF_FAILED_PRECONDITION && strstr(cause.message, "answers at the address")) {
        fault->id = "wrong_task";
        SAY(fault->problem, "%s", cause.message);
        SAY(fault->remedy, "$EDITOR CONFIG  # correct the address of %s in \"cluster\"", peer);
    } else {
        fault->id = "grpc_unreachable";
        SAY(fault->problem, "gRPC does not reach %s: %s", peer, cause.message);
        SAY(fault->remedy, "dtf serve --listen HOST:PORT  # on the peer, or start its job; open that TCP "
                           "port in the firewalls");
    }
    return false;
}

/* The largest MTU below `failed` with which the probe arrives, or 0. Smallest first, as failing is slow. */
static unsigned find_working_mtu(const struct examination *examination, const char *peer, struct trial trial,
                                 unsigned failed)
{
    unsigned working = 0;
    for (trial.mtu = LEAST_MTU; trial.mtu < failed && trial_fetch(examination, peer, &trial) == DTF_OK;
         trial.mtu *= 2)
        working = trial.mtu;
    return working;
}

/* NULL for a port that isn't RoCE. */
static const char *netdev_of(const json_t *port)
{
    const char *netdev = json_string_value(json_object_get(port, "netdev"));
    const char *link_layer = json_string_value(json_object_get(port, "link_layer"));
    return netdev && netdev[0] && link_layer && strcmp(link_layer, "Ethernet") == 0 ? netdev : NULL;
}

static void explain_drops(const char *peer, const struct trial *trial, const char *netdev, unsigned mtu,
                          struct fault *fault)
{
    fault->id = "large_packets_dropped";
    SAY(fault->problem,
        "%s port %u reaches %s with packets of %u bytes, but larger ones are dropped. Raise the MTU of every "
        "switch on the way, or lower it here",
        trial->device, trial->port, peer, mtu);
    /* A network device never goes below Ethernet's usual MTU: under 1280 it would lose its IPv6 addresses. */
    if (netdev && 2 * mtu > ETHERNET_MTU)
        SAY(fault->remedy, "sudo ip link set %s mtu %u  # or give the plugin the option \"mtu\": %u", netdev,
            MAX(mtu + HEADER_ROOM, ETHERNET_MTU), mtu);
    else
        SAY(fault->remedy,
            "export TF_CONFIG=$(jq -c '.transports = [{plugin: \"libdtf_rdma.so\", mtu: %u}]' "
            "<<<\"$TF_CONFIG\")"
            "  # or the same in the config's file",
            mtu);
}

/* The plugin's message lists each pairing of addresses that it tried, with one of these causes. */
static bool loses_packets(const struct trial *trial)
{
    return strstr(trial->failure.message, "(packets are lost)") ||
           !strstr(trial->failure.message, "(no route");
}

static void explain_silence(const char *peer, const struct trial *trial, const char *netdev,
                            struct fault *fault)
{
    fault->id = "no_route";
    SAY(fault->problem, "gRPC reaches %s, but no RDMA packet from %s port %u does: %s", peer, trial->device,
        trial->port, trial->failure.message);
    if (netdev && !loses_packets(trial))
        SAY(fault->remedy,
            "ping -I %s PEER_ADDRESS  # the two ports need addresses on one network or VLAN, or a route each "
            "way",
            netdev);
    else if (netdev)
        SAY(fault->remedy,
            "sudo iptables -I INPUT -p udp --dport 4791 -j ACCEPT  # at both ends, if `ping -I %s` reaches "
            "the peer's port; if not, join or route their networks",
            netdev);
    else
        SAY(fault->remedy, "sudo ibdiagnet  # both ports must be in one subnet and one partition");
}

/* False if the failure itself does not tell, which leaves the fabric. */
static bool explain(const char *peer, const struct trial *trial, struct fault *fault)
{
    const char *cause = trial->failure.message;
    if (trial->fault == ROUTE_PEER_LACKS_PLUGIN) {
        *fault = (struct fault){.id = "no_plugin_on_peer", .of_peer = true};
        SAY(fault->problem, "%s does not run the RDMA plugin: %s", peer, cause);
        SAY(fault->remedy,
            "export TF_CONFIG=$(jq -c '.rpc_layer = \"grpc+rdma\"' <<<\"$TF_CONFIG\")  # on the "
            "peer, or the same in its config; then restart it");
    } else if (trial->fault == ROUTE_PEER_CANNOT_USE_PLUGIN) {
        fault->id = "peer_unusable";
        SAY(fault->problem, "%s has the RDMA plugin, but can't use it: %s", peer, cause);
        SAY(fault->remedy, "dtf doctor  # on the peer, as the user and with the config of its job");
    } else if (trial->fault == ROUTE_ENDS_DIFFER) {
        fault->id = "ends_differ";
        SAY(fault->problem, "%s port %u does not match %s: %s", trial->device, trial->port, peer, cause);
        SAY(fault->remedy, "dtf --version && dtf doctor  # at both ends; give them one release, one kind of "
                           "GID and the same options");
    } else if (trial->fault == ROUTE_OUT_OF_RESOURCES || trial->failure.code == DTF_RESOURCE_EXHAUSTED) {
        fault->id = "out_of_resources";
        SAY(fault->problem, "%s port %u has no room for a connection: %s", trial->device, trial->port, cause);
        SAY(fault->remedy, "ulimit -l unlimited -n hard");
    } else if (trial->failure.code == DTF_DATA_LOSS) {
        fault->id = "wrong_bytes";
        SAY(fault->problem, "a transfer from %s to %s port %u was spoilt: %s", peer, trial->device,
            trial->port, cause);
        SAY(fault->remedy,
            "rdma statistic show link %s/%u  # at both ends; replace the part whose errors rise",
            trial->device, trial->port);
    } else {
        return false;
    }
    return true;
}

/* True if the rail works. If not, `fault` says why. */
static bool judge_rail(const struct examination *examination, const char *peer, const json_t *port,
                       struct trial *trial, struct fault *fault)
{
    if (trial_fetch(examination, peer, trial) == DTF_OK)
        return true;
    if (explain(peer, trial, fault))
        return false;
    unsigned failed_mtu =
        loses_packets(trial) ? (unsigned)json_integer_value(json_object_get(port, "mtu")) : 0;
    unsigned mtu = find_working_mtu(examination, peer, *trial, failed_mtu);
    /* Once more, or a peer that was busy at first would pass for a small MTU. */
    if (mtu > 0 && trial_fetch(examination, peer, trial) == DTF_OK)
        return true;
    if (mtu > 0)
        explain_drops(peer, trial, netdev_of(port), mtu, fault);
    else if (answers_calls(examination, peer, fault))
        explain_silence(peer, trial, netdev_of(port), fault);
    return false;
}

struct rails {
    json_t *results;
    size_t working;
    struct fault faults[EXAMINATION_MAX_RAILS];
    size_t fault_count;
};

static void try_rail(struct examination *examination, const char *peer, const json_t *device,
                     const json_t *port, struct rails *rails)
{
    struct trial trial = {.device = json_string_value(json_object_get(device, "name")),
                          .port = (unsigned)json_integer_value(json_object_get(port, "number"))};
    if (!trial.device || rails->fault_count == EXAMINATION_MAX_RAILS ||
        (rails->fault_count > 0 && rails->faults[rails->fault_count - 1].of_peer))
        return;
    bool works = judge_rail(examination, peer, port, &trial, &rails->faults[rails->fault_count]);
    examination_append(examination, rails->results,
                       json_pack("{s:s, s:i, s:b, s:o}", "device", trial.device, "port", (int)trial.port,
                                 "works", works, works ? "path" : "error",
                                 examination_text(works ? trial.path : trial.failure.message)));
    rails->working += works;
    rails->fault_count += !works;
}

/* Each chosen port, or the standby ones until one works. */
static void try_ports(struct examination *examination, const char *peer, bool standby, struct rails *rails)
{
    size_t i, j;
    const json_t *device, *port;
    json_array_foreach(json_object_get(examination->report, "devices"), i, device)
        json_array_foreach(json_object_get(device, "ports"), j, port)
            if (json_is_true(json_object_get(port, standby ? "standby" : "chosen")) &&
                !(standby && rails->working > 0))
                try_rail(examination, peer, device, port, rails);
}

bool examine_peer(struct examination *examination, const char *peer)
{
    json_t *result = json_pack("{s:o, s:[]}", "task", examination_text(peer), "rails");
    struct rails rails = {.results = json_object_get(result, "rails")};
    bool answers = answers_calls(examination, peer, &rails.faults[0]);
    if (answers && examination->starts) {
        try_ports(examination, peer, false, &rails);
        try_ports(examination, peer, true, &rails);
    }
    rails.fault_count += !answers;
    for (size_t i = 0; i < rails.fault_count; i++)
        report_fault(examination, rails.working == 0 || rails.faults[i].of_peer, &rails.faults[i]);
    examination_set(examination, examination->report, "peer", result);
    return answers;
}
