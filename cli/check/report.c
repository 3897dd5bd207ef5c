#include "report.h"

#include "cli/doctor.h"
#include "cli/message.h"
#include "cli/statistics.h"
#include "cli/units.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define TEXT statistics_text
#define COUNT statistics_count

/* A path names its first rail, and then "; also a:1, b:1". */
static unsigned count_rails(const json_t *session)
{
    unsigned count = 1;
    for (const char *at = strstr(TEXT(session, "path"), "; also "); at; at = strchr(at + 1, ','))
        count++;
    return count;
}

static void print_sessions(const json_t *sessions)
{
    puts("\n== Path");
    for (enum side side = 0; side < SIDES; side++) {
        const json_t *session = json_array_get(sessions, side);
        if (!json_is_object(session))
            continue;
        message_print(stdout, "%-9s %s", side_name(side), TEXT(session, "path"));
        printf("%-9s reconnects %" PRIu64 ", lost sessions %" PRIu64, "", COUNT(session, "reconnects"),
               COUNT(session, "losses"));
        uint64_t faults = 0;
        size_t i;
        const json_t *rail;
        json_array_foreach(json_object_get(session, "rails"), i, rail)
            faults += COUNT(rail, "faults");
        printf(", rail faults %" PRIu64 "\n", faults);
    }
}

static void print_checks(const json_t *checks)
{
    puts("\n== Checks, in both directions");
    size_t i;
    const json_t *check;
    json_array_foreach(checks, i, check) {
        message_print(stdout, "%-8s %s", json_object_get(check, "result") ? TEXT(check, "result") : "not run",
                      TEXT(check, "name"));
        if (json_object_get(check, "cause"))
            message_print(stdout, "%-8s %s", "", TEXT(check, "cause"));
    }
}

static void print_figure(const struct workload *workload, double rate)
{
    if (!(rate > 0))
        printf(" %10s %-5s", "-", "");
    else if (workload->is_latency)
        printf(" %10.2f %-5s", 1e6 / rate, "us");
    else
        printf(" %10.1f %-5s", rate * (double)workload->size / (double)MIB, "MiB/s");
}

static void print_comparison(const struct comparison *comparison, unsigned rails)
{
    printf("\n== Comparison, from the caller to the listener\n%-20s %16s %16s %13s\n", "", "dtf", "perftest",
           "dtf/perftest");
    for (size_t i = 0; i < WORKLOADS && comparison->rows[i].dtf > 0; i++) {
        const struct comparison_row *row = &comparison->rows[i];
        bool is_latency = row->workload.is_latency;
        printf("%-10s %9s", is_latency ? "round trip" : "bandwidth", units_size(row->workload.size).text);
        print_figure(&row->workload, row->dtf);
        print_figure(&row->workload, row->perftest);
        if (row->perftest > 0)
            printf(" %13.2f  %s", is_latency ? row->perftest / row->dtf : row->dtf / row->perftest,
                   row->baseline);
        putchar('\n');
    }
    printf("dtf used %u rail%s; perftest uses one, with %d queue pairs for bandwidth. Each figure is one "
           "short run.\n",
           rails, rails == 1 ? "" : "s", PERFTEST_QUEUE_PAIRS);
    size_t i;
    const json_t *note;
    json_array_foreach(comparison->notes, i, note)
        message_print(stdout, "%s", json_string_value(note));
}

static void print_host(const json_t *host, enum side side)
{
    printf("\n== The %s\n", side_name(side));
    if (!json_is_object(host))
        puts("It was not reached.");
    json_t *facts = json_object_get(host, "facts");
    const char *label;
    const json_t *fact;
    json_object_foreach(facts, label, fact)
        message_print(stdout, "%s: %s", label, json_is_string(fact) ? json_string_value(fact) : "-");
    if (json_object_get(host, "diagnosis"))
        doctor_print(json_object_get(host, "diagnosis"));
}

dtf_code report_check_path(const char *path, dtf_error *error)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        errno = EISDIR;
    else if (exists ? access(path, W_OK) == 0 : errno == ENOENT && access(dirname(folder), W_OK) == 0)
        return DTF_OK;
    return FAIL(error, DTF_INVALID_ARGUMENT, "write the report to " QUOTED ": %m", path);
}

dtf_code report_write(const struct report *report, const char *path, dtf_error *error)
{
    if (path && !freopen(path, "we", stdout))
        return FAIL(error, DTF_UNKNOWN, "write the report to " QUOTED ": %m", path);
    char date[32];
    strftime(date, sizeof date, "%F %R UTC", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    printf("dtf check, %s\n", date);
    if (report->failure.code)
        message_print(stdout, "Result: FAIL: %s", report->failure.message);
    else
        puts("Result: pass");
    if (report->sessions)
        print_sessions(report->sessions);
    if (report->checks)
        print_checks(report->checks);
    if (report->comparison.rows[0].dtf > 0)
        print_comparison(&report->comparison, count_rails(json_array_get(report->sessions, CALLER)));
    for (enum side side = 0; side < SIDES; side++)
        print_host(json_array_get(report->hosts, side), side);
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(error, DTF_UNKNOWN, "write the report to " QUOTED ": %m",
                    path ? path : "standard output");
    return DTF_OK;
}

void report_free(struct report *report)
{
    json_decref(report->hosts);
    json_decref(report->sessions);
    json_decref(report->checks);
    json_decref(report->comparison.notes);
}
