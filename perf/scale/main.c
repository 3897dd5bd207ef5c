/* dtf-scale: what a peer costs. */
#include "base/error.h"
#include "member.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_NODES 4096
#define FIRST_PORT 10000

static const char usage[] = "usage: dtf-scale NODES grpc|grpc+auto|grpc+shm|grpc+rdma [HOST]\n"
                            "\n"
                            "Starts 2 to 4096 processes on HOST (default 127.0.0.1), from port 10000 on. "
                            "They connect, pass a barrier,\n"
                            "all-reduce and shut down. Prints as JSON what each of its peers cost worker:0, "
                            "which coordinates them all\n"
                            "and fetches from each.\n";

static dtf_code make_config(unsigned size, const char *layer, const char *host, dtf_config **config,
                            dtf_error *error)
{
    char *json = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&json, &length);
    if (!stream)
        return error_no_memory(error);
    fputs("{\"cluster\": {\"worker\": [", stream);
    for (unsigned i = 0; i < size; i++)
        fprintf(stream, "%s\"%s:%u\"", i > 0 ? ", " : "", host, FIRST_PORT + i);
    fprintf(stream, "]}, \"rpc_layer\": \"%s\", \"fallback\": %s}", layer,
            strchr(layer, '+') ? "false" : "true");
    fclose(stream);
    dtf_code code = dtf_config_parse(json, length, config, error);
    free(json);
    return code;
}

static int play(dtf_config *config, unsigned index, unsigned size, struct findings *findings)
{
    dtf_error error;
    dtf_code code = member_run(config, index, size, findings, &error);
    if (code != DTF_OK)
        fprintf(stderr, "dtf-scale: worker:%u: %s\n", index, error.message);
    dtf_config_free(config);
    return code != DTF_OK;
}

static void report(unsigned size, const struct findings *found)
{
    double peers = size - 1;
    printf("{\"nodes\": %u, \"connect_ms\": %.1f, \"all_reduce_ms\": %.1f, \"threads\": %ld, "
           "\"per_peer\": {\"session_ms\": %.2f, \"memory_kib\": %.0f, \"descriptors\": %.1f}}\n",
           size, found->connect_ms, found->all_reduce_ms, found->connected.threads,
           found->sessions_ms / peers,
           (double)(found->connected.memory_kib - found->alone.memory_kib) / peers,
           (double)(found->connected.descriptors - found->alone.descriptors) / peers);
}

int main(int argc, char **argv)
{
    char *end = "?";
    unsigned long size = argc == 3 || argc == 4 ? strtoul(argv[1], &end, 10) : 0;
    if (*end != '\0' || size < 2 || size > MAX_NODES) {
        fputs(usage, stderr);
        return 2;
    }
    dtf_error error;
    dtf_config *config = NULL;
    if (make_config((unsigned)size, argv[2], argc == 4 ? argv[3] : "127.0.0.1", &config, &error) != DTF_OK) {
        fprintf(stderr, "dtf-scale: %s\n", error.message);
        return 2;
    }
    struct findings findings = {0};
    for (unsigned index = 1; index < size; index++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            return play(config, index, (unsigned)size, &findings);
        }
        if (child < 0) {
            perror("dtf-scale: start a process");
            dtf_config_free(config);
            return 1;
        }
    }
    int failed = play(config, 0, (unsigned)size, &findings);
    for (int status; !failed && wait(&status) > 0;)
        failed = status != 0;
    if (!failed)
        report((unsigned)size, &findings);
    return failed;
}
