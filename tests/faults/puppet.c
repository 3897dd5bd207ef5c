/* The test's side of a puppet. puppet_node.c is the other. */
#include "tests/faults/puppet.h"

#include "tests/faults/puppet_node.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PUPPET_FLAG "--puppet"
#define REPLY_PATIENCE_MS 900000 /* Gigabytes take minutes under emulation. ctest has the tighter limit. */

static struct puppet puppets[PUPPETS];
static const char *transport;

/* A puppet's arguments are --puppet CONFIG LOCK_KIB. */
void puppet_main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], PUPPET_FLAG) == 0)
        exit(puppet_node_run(argv[2], strtoul(argv[3], NULL, 10)));
    transport = argc > 1 ? argv[1] : "shm";
    pair_use_transport(argc, argv);
}

static void write_transport(struct puppet_spec spec, FILE *out)
{
    fprintf(out, ", \"fallback\": %s, \"transports\": [{\"plugin\": \"libdtf_%s.so\"",
            spec.fallback ? "true" : "false", transport);
    if (strcmp(transport, "rdma") == 0)
        fprintf(out, ", \"devices\": [\"%s\"]",
                getenv(spec.index % 2 ? "DTF_TEST_DEVICE_B" : "DTF_TEST_DEVICE_A"));
    fputs("}]", out);
}

static void write_config(struct puppet_spec spec, char *json, size_t size)
{
    FILE *out = fmemopen(json, size, "w");
    assert_non_null(out);
    fprintf(out, "{\"cluster\": {\"worker\": [\"%s\", \"%s\", \"%s\"]}, \"task\": \"worker:%u\"",
            team_address(0), team_address(1), team_address(2), spec.index);
    if (spec.timeout_ms != 0)
        fprintf(out, ", \"peer_timeout_ms\": %u", spec.timeout_ms);
    if (strcmp(transport, "grpc") != 0)
        write_transport(spec, out);
    fputc('}', out);
    fclose(out);
}

struct puppet *puppet_spawn(struct puppet_spec spec)
{
    char json[1024], lock_kib[16];
    write_config(spec, json, sizeof json);
    snprintf(lock_kib, sizeof lock_kib, "%u", spec.lock_kib);
    const char *arguments[] = {"/proc/self/exe", PUPPET_FLAG, json, lock_kib, NULL};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    struct puppet *puppet = &puppets[spec.index];
    assert_int_equal(puppet->pid, 0);
    assert_int_equal(posix_spawn(&puppet->pid, arguments[0], &actions, NULL, (char **)arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    puppet->socket = ends[0];
    return puppet;
}

struct puppet *puppet_start(struct puppet_spec spec)
{
    struct puppet *puppet = puppet_spawn(spec);
    assert_ok(puppet_reply(puppet, &error));
    return puppet;
}

void puppet_kill(struct puppet *puppet)
{
    if (puppet->pid == 0)
        return;
    kill(puppet->pid, SIGKILL);
    waitpid(puppet->pid, NULL, 0);
    close(puppet->socket);
    puppet->pid = 0;
}

int puppets_kill(void **state)
{
    (void)state;
    for (size_t i = 0; i < PUPPETS; i++)
        puppet_kill(&puppets[i]);
    return 0;
}

void puppet_tell(const struct puppet *puppet, const char *format, ...)
{
    char line[PUPPET_COMMAND_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    assert_true(send(puppet->socket, line, strlen(line), MSG_NOSIGNAL) > 0);
}

bool puppet_replies_within(const struct puppet *puppet, unsigned ms)
{
    return poll(&(struct pollfd){.fd = puppet->socket, .events = POLLIN}, 1, (int)ms) == 1;
}

dtf_code puppet_reply(const struct puppet *puppet, dtf_error *reply)
{
    if (!puppet_replies_within(puppet, REPLY_PATIENCE_MS) ||
        recv(puppet->socket, reply, sizeof *reply, 0) != sizeof *reply)
        fail_msg("process %d hangs, or has died", (int)puppet->pid);
    return reply->code;
}

const char *puppet_ask(const struct puppet *puppet, const char *command)
{
    static dtf_error reply;
    puppet_tell(puppet, "%s", command);
    if (puppet_reply(puppet, &reply) != DTF_OK)
        fail_msg("%s: %s", command, reply.message);
    return reply.message;
}
