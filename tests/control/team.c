#include "tests/control/team.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROLE_FLAG "--role"
#define READY_FD 3
#define FIRST_PORT 20000 /* Below those that the kernel hands out. */
#define PORT_BLOCKS 128

static const char *transport = "grpc";
static unsigned leader_pid; /* The test's own process, from which its addresses are made. */
static unsigned port_block;
static struct child children[TEAM_MAX_SIZE]; /* Those that have not been reaped. A free slot's pid is 0. */

/* A name in the abstract namespace is a lock that ends with the process, and has the same scope as a port. */
static bool claim_port_block(unsigned block)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "dtf-test-ports-%u", block);
    int lock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(lock, (struct sockaddr *)&name, sizeof name) == 0)
        return true;
    close(lock);
    return false;
}

static bool is_on_loopback(unsigned side)
{
    return strcmp(pair_host(side), "127.0.0.1") == 0;
}

/* On loopback each test program has a host of its own. A device's address is shared, so there it needs ports
 * of its own. */
static void choose_addresses(void)
{
    if (leader_pid != 0)
        return;
    leader_pid = (unsigned)getpid();
    for (unsigned i = 0; i < PORT_BLOCKS; i++) {
        port_block = (leader_pid + i) % PORT_BLOCKS;
        if ((is_on_loopback(0) && is_on_loopback(1)) || claim_port_block(port_block))
            return;
    }
    fail_msg("other tests hold all %u blocks of ports", PORT_BLOCKS);
}

static void need_addresses(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_addresses);
}

static void format_address(unsigned index, char *text, size_t size)
{
    need_addresses();
    unsigned pid = leader_pid;
    unsigned port = FIRST_PORT + port_block * TEAM_MAX_SIZE + index;
    const char *host = pair_host(index % 2);
    if (is_on_loopback(index % 2))
        snprintf(text, size, "127.%u.%u.%u:%u", 1 + (pid >> 16 & 127), pid >> 8 & 255, pid & 255, port);
    else
        snprintf(text, size, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

const char *team_address(unsigned index)
{
    static _Thread_local char addresses[TEAM_MAX_SIZE][64];
    format_address(index, addresses[index], sizeof addresses[index]);
    return addresses[index];
}

dtf_config *team_config(unsigned size, unsigned index, const char *extra)
{
    char *json = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&json, &length);
    assert_non_null(stream);
    fputs("{\"cluster\": {\"worker\": [", stream);
    for (unsigned i = 0; i < size; i++)
        fprintf(stream, "%s\"%s\"", i > 0 ? ", " : "", team_address(i));
    fprintf(stream, "]}, \"task\": \"worker:%u\", %s%s%s}", index, pair_transport(index % 2),
            extra ? ", " : "", extra ? extra : "");
    fclose(stream);
    dtf_config *config = NULL;
    assert_ok(dtf_config_parse(json, length, &config, &error));
    free(json);
    return config;
}

dtf_node *team_node(unsigned size, unsigned index, const char *extra)
{
    dtf_config *config = team_config(size, index, extra);
    dtf_node *node = NULL;
    assert_ok(dtf_node_create(config, &node, &error));
    dtf_config_free(config);
    return started(node);
}

struct runner {
    pthread_t thread;
    team_fn run;
    void *context;
    unsigned index;
    dtf_code code;
    dtf_error error;
};

static void *run_one(void *argument)
{
    struct runner *runner = argument;
    runner->code = runner->run(runner->index, runner->context, &runner->error);
    return NULL;
}

void team_run(unsigned size, team_fn run, void *context)
{
    struct runner runners[TEAM_MAX_SIZE];
    for (unsigned i = 0; i < size; i++) {
        runners[i] = (struct runner){.run = run, .context = context, .index = i};
        assert_int_equal(pthread_create(&runners[i].thread, NULL, run_one, &runners[i]), 0);
    }
    for (unsigned i = 0; i < size; i++)
        pthread_join(runners[i].thread, NULL);
    for (unsigned i = 0; i < size; i++)
        if (runners[i].code != DTF_OK)
            fail_msg("worker:%u got code %d: %s", i, runners[i].code, runners[i].error.message);
}

/* A child's arguments are TRANSPORT --role NAME INDEX PORT_BLOCK. */
void team_main(int argc, char **argv, const struct role *roles, size_t role_count)
{
    pair_use_transport(argc, argv);
    if (argc > 1)
        transport = argv[1];
    if (argc != 6 || strcmp(argv[2], ROLE_FLAG) != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    leader_pid = (unsigned)getppid();
    port_block = (unsigned)strtoul(argv[5], NULL, 10);
    dtf_error error = {DTF_NOT_FOUND, "there is no such role"};
    for (size_t i = 0; i < role_count; i++)
        if (strcmp(roles[i].name, argv[3]) == 0 &&
            roles[i].play((unsigned)strtoul(argv[4], NULL, 10), &error) == DTF_OK)
            exit(0);
    fprintf(stderr, "%s %s: %s\n", argv[3], argv[4], error.message);
    exit(1);
}

static struct child *slot_of(pid_t pid)
{
    size_t i = 0;
    while (i < COUNT_OF(children) - 1 && children[i].pid != pid)
        i++;
    assert_int_equal(children[i].pid, pid);
    return &children[i];
}

struct child team_spawn(const char *role, unsigned index)
{
    need_addresses();
    struct child *slot = slot_of(0);
    char number[16], block[16];
    snprintf(block, sizeof block, "%u", port_block);
    snprintf(number, sizeof number, "%u", index);
    const char *arguments[] = {"/proc/self/exe", transport, ROLE_FLAG, role, number, block, NULL};
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], READY_FD);
    struct child child = {.ready = ends[0]};
    assert_int_equal(posix_spawn(&child.pid, arguments[0], &actions, NULL, (char **)arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    *slot = child;
    return child;
}

void team_report_ready(void)
{
    if (write(READY_FD, "", 1) != 1)
        exit(1);
}

void team_await_ready(const struct child *child)
{
    struct pollfd ready = {.fd = child->ready, .events = POLLIN};
    char byte;
    if (poll(&ready, 1, PATIENCE_MS) != 1 || read(child->ready, &byte, 1) != 1)
        fail_msg("process %d did not get ready", (int)child->pid);
}

void team_signal(pid_t pid, int signal)
{
    assert_int_equal(kill(pid, signal), 0);
    siginfo_t info;
    if (signal == SIGSTOP)
        assert_int_equal(waitid(P_PID, (id_t)pid, &info, WSTOPPED | WEXITED | WNOWAIT), 0);
}

int team_reap(struct child *child, int signal)
{
    struct child *slot = slot_of(child->pid);
    if (signal != 0)
        team_signal(child->pid, signal);
    int status = 0;
    if (!eventually(waitpid(child->pid, &status, WNOHANG) == child->pid))
        fail_msg("process %d did not end", (int)child->pid);
    close(child->ready);
    slot->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int team_teardown(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(children); i++)
        if (children[i].pid != 0)
            team_reap(&children[i], SIGKILL);
    return 0;
}
