/* dtf-model-pull: times a pull of a whole model through the C API, for perf/compare. */
#include "base/clock.h"
#include "base/error.h"

#include <dtf/dtf.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_MS 60000

static const char usage[] =
    "usage: dtf-model-pull HOST:PORT\n"
    "\n"
    "Pulls the model over shared memory twice, and prints the seconds that the second time took,\n"
    "from opening the version until closing it.\n";

struct destination {
    dtf_model_part *parts;
    size_t count;
};

static dtf_code allocate(dtf_model_reader *reader, struct destination *into, dtf_error *error)
{
    if (!(into->parts = calloc(dtf_model_count(reader) + 1, sizeof *into->parts)))
        return error_no_memory(error);
    while (into->count < dtf_model_count(reader)) {
        const char *name;
        dtf_tensor tensor = {.struct_size = sizeof tensor};
        if (dtf_model_describe(reader, into->count, &name, &tensor, error) != DTF_OK)
            return error->code;
        dtf_model_part *part = &into->parts[into->count++];
        *part = (dtf_model_part){.name = strdup(name), .data = malloc(tensor.size + 1), .size = tensor.size};
        if (!part->name || !part->data)
            return error_no_memory(error);
    }
    return DTF_OK;
}

static dtf_code pull(dtf_node *node, const char *from, struct destination *into, dtf_error *error)
{
    dtf_model_open_args args = {.struct_size = sizeof args, .from = from, .timeout_ms = TIMEOUT_MS};
    dtf_model_reader *reader = NULL;
    dtf_code code = dtf_model_open(node, &args, &reader, error);
    if (code == DTF_OK && !into->parts)
        code = allocate(reader, into, error);
    if (code == DTF_OK)
        code = dtf_model_fetch(reader, into->parts, into->count, error);
    dtf_model_close(reader);
    return code;
}

int main(int argc, char **argv)
{
    static const char json[] = "{\"rpc_layer\": \"grpc+shm\", \"fallback\": false}";
    if (argc != 2 || argv[1][0] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    dtf_error error;
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    struct destination into = {0};
    bool failed = dtf_config_parse(json, strlen(json), &config, &error);
    if (!failed)
        dtf_config_set_listening(config, false);
    failed = failed || dtf_node_create(config, &node, &error) || dtf_node_start(node, &error) ||
             pull(node, argv[1], &into, &error);
    uint64_t start = clock_now();
    if ((failed = failed || pull(node, argv[1], &into, &error)))
        fprintf(stderr, "dtf-model-pull: %s\n", error.message);
    else
        printf("%.9f\n", clock_seconds_since(start));
    for (size_t i = 0; i < into.count; i++) {
        free((void *)into.parts[i].name);
        free(into.parts[i].data);
    }
    free(into.parts);
    dtf_node_destroy(node);
    dtf_config_free(config);
    return failed;
}
