#include "perftest.h"

#include "base/clock.h"
#include "base/read_at.h"
#include "cli/message.h"
#include "cli/statistics.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define MAX_WORDS 40
#define MAX_WORD (ADDRESS_MAX_HOST + 1)
#define MAX_OUTPUT 16384
#define MAX_COMPLAINT 300
#define LEAST_ITERATIONS 5
#define MAX_ITERATIONS 5000000
#define MAX_LATENCY_ITERATIONS 200000
#define RUNS_PER_TIMEOUT 3
#define POLL_US 20000
#define STATUS_NOT_FOUND 127

struct invocation {
    size_t count;
    char *words[MAX_WORDS + 1];
    char text[MAX_WORDS][MAX_WORD];
};

struct child {
    pid_t pid; /* 0 once it has ended. */
    int status;
    int output, complaints;
};

__attribute__((format(printf, 2, 3))) static void add(struct invocation *command, const char *format, ...)
{
    char *word = command->words[command->count] = command->text[command->count];
    command->count++;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(word, MAX_WORD, format, arguments);
    va_end(arguments);
}

static unsigned long number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoul(at + strlen(label), NULL, 10) : 0;
}

static void add_path(struct invocation *command, const struct perftest_setup *setup)
{
    const char *path = setup->path;
    add(command, "--ib-dev=%.*s", (int)strcspn(path, " "), path);
    add(command, "--ib-port=%lu", number_after(path, " port "));
    add(command, "--mtu=%lu", number_after(path, " MTU "));
    /* Within a subnet, dtf addresses InfiniBand by LID. */
    if (strstr(path, ", RoCE "))
        add(command, "--gid-index=%lu", number_after(path, " GID "));
    static const char *const options[][2] = {
        {"traffic_class", "tclass"}, {"service_level", "sl"}, {"pkey_index", "pkey_index"}};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const json_t *value = json_object_get(setup->channel->end->plugin, options[i][0]);
        if (json_is_integer(value))
            add(command, "--%s=%lld", options[i][1], (long long)json_integer_value(value));
    }
    if (setup->ipv6)
        add(command, "--ipv6-addr");
}

static dtf_code start(struct child *child, const struct invocation *command, dtf_error *error)
{
    child->output = memfd_create("output", MFD_CLOEXEC);
    child->complaints = memfd_create("complaints", MFD_CLOEXEC);
    pid_t parent = getpid();
    pid_t pid = child->output < 0 || child->complaints < 0 ? -1 : fork();
    if (pid < 0)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "can't start it: %m");
    if (pid == 0) {
        /* However the parent ends, and even if it already has. */
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
            dup2(child->output, STDOUT_FILENO) >= 0 && dup2(child->complaints, STDERR_FILENO) >= 0)
            execvp(command->words[0], command->words);
        _exit(STATUS_NOT_FOUND);
    }
    child->pid = pid;
    return DTF_OK;
}

static void stop(struct child *child)
{
    if (child->pid) {
        kill(child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    if (child->output >= 0)
        close(child->output);
    if (child->complaints >= 0)
        close(child->complaints);
}

static void read_text(int fd, char *text, size_t size)
{
    text[read_at(fd, 0, text, size - 1)] = '\0';
}

/* What it wrote on standard error, as one line. */
static void read_complaints(const struct child *child, char text[MAX_COMPLAINT])
{
    read_text(child->complaints, text, MAX_COMPLAINT);
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';
}

/* perftest says that it waits before it does, and a connection to find out would be taken for its client. */
static bool is_listening(unsigned port)
{
    char wanted[16], line[256];
    snprintf(wanted, sizeof wanted, ":%04X 0", port);
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(tables) && !found; i++) {
        FILE *table = fopen(tables[i], "re");
        while (table && !found && fgets(line, sizeof line, table))
            found = strstr(line, wanted) && strstr(line, ":0000 0A ");
        if (table)
            fclose(table);
    }
    return found;
}

/* Until the child listens on `port`, or with 0 until it has succeeded. */
static dtf_code await(struct child *child, const struct channel *channel, unsigned port, dtf_error *error)
{
    uint64_t timeout_ms = (uint64_t)channel->end->options->timeout_ms / RUNS_PER_TIMEOUT + 1;
    uint64_t deadline = deadline_after(timeout_ms);
    while (waitpid(child->pid, &child->status, WNOHANG) == 0) {
        if (port && is_listening(port))
            return DTF_OK;
        if (clock_now() > deadline || channel_is_lost(channel))
            return FAIL(error, DTF_DEADLINE_EXCEEDED, "it was not done within %.0f s",
                        (double)timeout_ms / 1000);
        usleep(POLL_US);
    }
    child->pid = 0;
    if (child->status == 0 && !port)
        return DTF_OK;
    char complaints[MAX_COMPLAINT];
    read_complaints(child, complaints);
    if (WIFEXITED(child->status) && WEXITSTATUS(child->status) == STATUS_NOT_FOUND && !complaints[0])
        return FAIL(error, DTF_NOT_FOUND, "it is not installed");
    return FAIL(error, DTF_UNKNOWN, "it failed: %s", complaints);
}

/* After bytes and iterations come the peak and average MiB/s, or the least, most and median microseconds of
 * half a round trip. */
static double read_rate(const struct child *child, const struct workload *workload)
{
    char text[MAX_OUTPUT];
    read_text(child->output, text, sizeof text);
    char *at = strstr(text, "#bytes");
    if (!at || !(at = strchr(at, '\n')) || strtoul(at, &at, 10) != workload->size)
        return 0;
    double figure = 0;
    for (int column = 0; column < (workload->is_latency ? 4 : 3); column++)
        figure = strtod(at, &at);
    if (!(figure > 0))
        return 0;
    return workload->is_latency ? 1e6 / (2 * figure) : figure * (double)MIB / (double)workload->size;
}

static uint16_t free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    if (bind(fd, (struct sockaddr *)&address, size) == 0)
        getsockname(fd, (struct sockaddr *)&address, &size);
    close(fd);
    return ntohs(address.sin_port);
}

/* Swaps the outcomes, so that `error` is then the same at both ends, and gives `from`'s number. */
static double agree(struct channel *channel, enum side from, double number, dtf_error *error)
{
    json_t *own = channel_outcome(error);
    json_object_set_new(own, "number", json_real(number));
    json_t *both = channel_swap(channel, own);
    enum side side;
    const json_t *failure = channel_failure(both, &side);
    if (failure)
        message_format(error,
                       statistics_count(failure, "code") == DTF_NOT_FOUND ? DTF_NOT_FOUND : DTF_UNKNOWN,
                       "at the %s, %s", side_name(side), statistics_text(failure, "error"));
    else if (channel->error.code)
        *error = channel->error;
    number = json_real_value(json_object_get(json_array_get(both, from), "number"));
    json_decref(both);
    return number;
}

static double run_server(struct child *child, struct invocation *command, struct channel *channel,
                         dtf_error *error)
{
    unsigned port = end_port(channel->end, PORT_PERFTEST);
    port = port ? port : free_port();
    add(command, "--port=%u", port);
    if (is_listening(port))
        message_format(error, DTF_UNAVAILABLE, "TCP port %u is taken", port);
    else if (start(child, command, error) == DTF_OK)
        await(child, channel, port, error);
    agree(channel, LISTENER, port, error);
    return error->code ? 0 : agree(channel, CALLER, 0, error);
}

static double run_client(struct child *child, struct invocation *command, struct channel *channel,
                         const struct workload *workload, dtf_error *error)
{
    double port = agree(channel, LISTENER, 0, error);
    if (error->code)
        return 0;
    add(command, "--port=%.0f", port);
    add(command, "%s", channel->end->listener_ip);
    double rate = 0;
    if (start(child, command, error) == DTF_OK && await(child, channel, 0, error) == DTF_OK &&
        (rate = read_rate(child, workload)) == 0)
        message_format(error, DTF_UNKNOWN, "it printed no figure");
    return agree(channel, CALLER, rate, error);
}

/* A client can only say that its server went away. */
static void add_servers_complaints(const struct child *child, struct channel *channel, dtf_error *error)
{
    char own[MAX_COMPLAINT];
    read_complaints(child, own);
    json_t *both = channel_swap(channel, channel_text(own));
    const char *text = json_string_value(json_array_get(both, LISTENER));
    if (text && text[0] && !strstr(error->message, text))
        message_format(error, error->code, "%s; the listener's said: %s", error->message, text);
    json_decref(both);
}

double perftest_measure(const struct perftest_setup *setup, const struct perftest *perftest,
                        const struct workload *workload, double count, dtf_error *error)
{
    struct invocation command = {0};
    add(&command, "%s", perftest->program);
    if (perftest->events)
        add(&command, "--events");
    double iterations = workload->is_latency ? MIN(count, MAX_LATENCY_ITERATIONS)
                                             : MIN(count / PERFTEST_QUEUE_PAIRS, MAX_ITERATIONS);
    add(&command, "--iters=%.0f", MAX(iterations, LEAST_ITERATIONS));
    add(&command, "--size=%zu", workload->size);
    add(&command, "--CPU-freq");
    if (!workload->is_latency) {
        add(&command, "--qp=%d", PERFTEST_QUEUE_PAIRS);
        add(&command, "--noPeak");
    }
    add_path(&command, setup);

    struct channel *channel = setup->channel;
    struct child child = {.output = -1, .complaints = -1};
    error->code = DTF_OK;
    double rate = channel->end->side == LISTENER ? run_server(&child, &command, channel, error)
                                                 : run_client(&child, &command, channel, workload, error);
    if (error->code)
        add_servers_complaints(&child, channel, error);
    stop(&child);
    return error->code ? 0 : rate;
}
