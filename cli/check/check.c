/* dtf check: the steps that both ends take.
 *
 * It handles no signal. Until the report is written it has made no file, and perftest dies with it. */
#include "cli/commands.h"
#include "cli/message.h"
#include "cli/setup.h"
#include "cli/statistics.h"
#include "conformance.h"
#include "host.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>

struct check {
    struct end end;
    struct channel channel;
    struct subject subject;
    char other_address[ADDRESS_SIZE]; /* Of the other end's node under test, once that runs. */
    bool ipv6;
    struct report report;
};

/* Releases the swapped outcomes. False, with the report's failure set, unless both ends succeeded. */
static bool both_succeeded(struct check *check, json_t *both, const char *what)
{
    enum side side;
    const json_t *failure = channel_failure(both, &side);
    if (failure) {
        bool is_usage = side == check->end.side && statistics_count(failure, "code") == DTF_INVALID_ARGUMENT;
        message_format(&check->report.failure, is_usage ? DTF_INVALID_ARGUMENT : DTF_UNAVAILABLE,
                       "%s at the %s: %s", what, side_name(side), statistics_text(failure, "error"));
    }
    json_decref(both);
    return !failure && !check->channel.error.code;
}

static bool same_version(struct check *check)
{
    const json_t *other = json_array_get(check->report.hosts, side_other(check->end.side));
    const char *version = statistics_text(json_object_get(other, "facts"), "dtf");
    if (strcmp(version, dtf_version()) == 0)
        return true;
    message_format(&check->report.failure, DTF_FAILED_PRECONDITION,
                   "this end has dtf %s and the other %.50s; install the same at both", dtf_version(),
                   version);
    return false;
}

/* Starts the node under test at that side, and tells the other its address. */
static bool start_node(struct check *check, enum side side)
{
    const struct end *end = &check->end;
    dtf_error error = {0};
    bool started =
        end->side == side && !end_start_node(end, PORT_RDMA, side == LISTENER ? check->other_address : NULL,
                                             &check->subject.node, &error);
    json_t *own = channel_outcome(&error);
    if (started)
        json_object_set_new(own, "address", json_string(dtf_node_address(check->subject.node)));
    json_t *both = channel_swap(&check->channel, own);
    const char *address = json_string_value(json_object_get(json_array_get(both, side), "address"));
    if (address && side == CALLER)
        check->ipv6 = address[0] == '[';
    if (address && end->side == LISTENER && side == CALLER)
        snprintf(check->other_address, sizeof check->other_address, "%s", address);
    /* The listener may have bound every address, so its host is the one that the user named. */
    if (address && end->side == CALLER && side == LISTENER)
        address_format(end->listener_host, (uint16_t)setup_port(address), check->other_address);
    return both_succeeded(check, both, "RDMA can't start");
}

/* The caller opens the session, which then carries both directions. */
static void open_session(struct trial *trial, json_t *result, const void *argument)
{
    (void)result;
    const struct check *check = argument;
    if (check->end.side == LISTENER) {
        trial_publish(trial, "hello", "!", NULL, 1);
        channel_meet(trial->subject->channel);
        return;
    }
    dtf_config *config;
    dtf_error error;
    dtf_update_args update = {sizeof update, trial->subject->timeout_ms, .fail_fast = true};
    dtf_code code = end_config(&check->end, PORT_RDMA, check->other_address, &config, &error);
    trial_require(trial, code ? code : dtf_node_update_cluster(trial->subject->node, config, &update, &error),
                  &error);
    dtf_config_free(config);
    if (channel_meet(trial->subject->channel))
        trial_succeeds(trial_receive(trial, trial_args(trial, "hello", 0), NULL, 0));
}

/* Late, since a session adds rails as it is used. */
static void read_sessions(struct check *check)
{
    json_t *statistics = NULL, *own = json_null(), *peer;
    dtf_error error;
    statistics_get(check->subject.node, NULL, 0, &statistics, &error);
    size_t i;
    json_array_foreach(json_object_get(statistics, "peers"), i, peer)
        if (strcmp(statistics_text(peer, "task"), check->subject.peer) == 0)
            own = peer;
    check->report.sessions = channel_swap(&check->channel, json_incref(own));
    json_decref(statistics);
}

static void stop_node(struct check *check)
{
    dtf_node_destroy(check->subject.node);
    check->subject.node = NULL;
}

/* The caller's doctor tries each rail, while the listener's node still runs. */
static void diagnose_again(struct check *check)
{
    json_t *own = json_incref(json_array_get(check->report.hosts, check->end.side));
    if (check->end.side == CALLER) {
        message_print(stderr, "finding out why RDMA does not connect");
        stop_node(check);
        host_diagnose(own, &check->end, check->other_address);
    }
    json_decref(check->report.hosts);
    check->report.hosts = channel_swap(&check->channel, own);
}

static void note_failed_check(struct report *report)
{
    size_t i;
    const json_t *row;
    json_array_foreach(report->checks, i, row)
        if (json_object_get(row, "cause") && !report->failure.code)
            message_format(&report->failure, DTF_DATA_LOSS, "the check that %s failed %s",
                           statistics_text(row, "name"), statistics_text(row, "cause"));
}

static void examine(struct check *check)
{
    struct report *report = &check->report;
    if (check->channel.error.code || !same_version(check) || !start_node(check, CALLER) ||
        !start_node(check, LISTENER))
        return;
    if (!both_succeeded(check, trial_run(&check->subject, open_session, check), "RDMA does not connect")) {
        if (!check->channel.error.code)
            diagnose_again(check);
        return;
    }
    bool usable;
    report->checks = conformance_run(&check->subject, &usable);
    note_failed_check(report);
    dtf_error error;
    if (usable && comparison_run_dtf(&report->comparison, &check->subject, &error)) {
        usable = false;
        if (!report->failure.code)
            report->failure = error;
    }
    read_sessions(check);
    /* So that perftest has the cores and the port to itself. */
    stop_node(check);
    const char *path = statistics_text(json_array_get(report->sessions, check->end.side), "path");
    if (usable && !check->channel.error.code)
        comparison_run_perftest(&report->comparison,
                                &(struct perftest_setup){&check->channel, path, check->ipv6});
}

static dtf_code run(struct check *check, dtf_error *error)
{
    const struct options *options = check->end.options;
    struct report *report = &check->report;
    check->subject = (struct subject){.channel = &check->channel,
                                      .peer = side_task(side_other(check->end.side)),
                                      .timeout_ms = (uint64_t)options->timeout_ms};
    json_t *host = host_describe(&check->end);
    if (check->end.side == LISTENER)
        message_print(stderr, "ready on %s for one `dtf check --peer`",
                      dtf_node_address(check->channel.node));
    channel_connect(&check->channel);
    report->hosts = channel_swap(&check->channel, host);
    examine(check);
    if (!report->failure.code && check->channel.error.code)
        message_format(&report->failure, DTF_UNAVAILABLE, "%s", check->channel.error.message);
    if (report_write(report, options->out, error))
        return error->code;
    if (report->failure.code)
        return FAIL(error, report->failure.code, "check: %s", report->failure.message);
    if (options->out)
        message_print(stderr, "every check passed; the report is in %s", options->out);
    return DTF_OK;
}

enum exit_status check_run(const struct options *options, dtf_error *error)
{
    /* It would override both nodes' configs: one must use gRPC, and the other must not. */
    unsetenv("DTF_FALLBACK");
    struct check check = {0};
    bool failed = end_open(&check.end, options, error) ||
                  (options->out && report_check_path(options->out, error)) ||
                  channel_open(&check.channel, &check.end, error) || run(&check, error);
    stop_node(&check);
    conformance_free_memory(&check.subject);
    channel_close(&check.channel);
    report_free(&check.report);
    end_close(&check.end);
    return exit_status_of(failed ? error->code : DTF_OK);
}
