#include "comparison.h"

#include "cli/message.h"
#include "cli/units.h"

#include <string.h>

static const struct workload workloads[WORKLOADS] = {
    {4 * KIB, false}, {64 * KIB, false}, {MIB, false}, {4, true}};

/* Polling suits a card. Soft-RoCE needs the cores itself, and is faster with events. */
static const struct perftest for_bandwidth[] = {{"ib_write_bw", false}, {"ib_send_bw", true}};
static const struct perftest for_latency = {"ib_send_lat", false};

dtf_code comparison_run_dtf(struct comparison *comparison, struct subject *subject, dtf_error *error)
{
    message_print(stderr, "measuring dtf");
    for (size_t i = 0; i < WORKLOADS; i++) {
        struct comparison_row *row = &comparison->rows[i];
        row->workload = workloads[i];
        row->dtf = speed_measure(subject, &row->workload, error);
        if (row->dtf == 0)
            return error->code;
    }
    return DTF_OK;
}

/* False if no other run would work either. */
static bool try_baseline(struct comparison *comparison, struct comparison_row *row,
                         const struct perftest_setup *setup, const struct perftest *perftest)
{
    char name[sizeof row->baseline];
    snprintf(name, sizeof name, "%s%s", perftest->program, perftest->events ? " -e" : "");
    struct size_text size = units_size(row->workload.size);
    message_print(stderr, "measuring %s at %s", name, size.text);
    dtf_error error;
    double rate = perftest_measure(setup, perftest, &row->workload, row->dtf * RUN_SECONDS, &error);
    if (rate > row->perftest) {
        row->perftest = rate;
        memcpy(row->baseline, name, sizeof name);
    }
    if (error.code == DTF_NOT_FOUND)
        message_format(
            &error, error.code,
            "Skipped perftest: %s. Run `sudo apt install perftest` or `sudo dnf install perftest`.",
            error.message);
    else if (error.code)
        message_format(&error, error.code, "No figure from %s at %s: %s", name, size.text, error.message);
    if (error.code)
        json_array_append_new(comparison->notes, channel_text(error.message));
    return error.code != DTF_NOT_FOUND && !setup->channel->error.code;
}

void comparison_run_perftest(struct comparison *comparison, const struct perftest_setup *setup)
{
    comparison->notes = json_array();
    for (struct comparison_row *row = comparison->rows; row < comparison->rows + WORKLOADS; row++) {
        const struct perftest *modes = row->workload.is_latency ? &for_latency : for_bandwidth;
        size_t count = row->workload.is_latency ? 1 : COUNT_OF(for_bandwidth);
        for (size_t i = 0; i < count; i++)
            if (!try_baseline(comparison, row, setup, &modes[i]))
                return;
    }
}
