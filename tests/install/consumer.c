/* A user's program in C: moves a tensor between two nodes through the plugin that its argument names. */
#include <dtf/dtf.h>

#include <stdio.h>
#include <string.h>

#define LENGTH 100000
#define TIMEOUT_MS 120000

static dtf_code start(const char *plugin, bool listening, dtf_node **node, dtf_error *error)
{
    char json[8192];
    snprintf(json, sizeof json,
             "{\"cluster\": {\"ps\": [\"127.0.0.1:0\"]}, \"task\": {\"type\": \"ps\", \"index\": 0},"
             " \"transports\": [{\"plugin\": \"%s\"}], \"fallback\": false}",
             plugin);
    dtf_config *config = NULL;
    dtf_code code = dtf_config_parse(json, strlen(json), &config, error);
    if (code != DTF_OK)
        return code;
    dtf_config_set_listening(config, listening);
    code = dtf_node_create(config, node, error);
    dtf_config_free(config);
    return code == DTF_OK ? dtf_node_start(*node, error) : code;
}

static dtf_code move(dtf_node *sender, dtf_node *receiver, dtf_error *error)
{
    static int32_t values[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        values[i] = i;
    dtf_tensor sent = {.struct_size = sizeof sent,
                       .dtype = DTF_INT32,
                       .rank = 1,
                       .shape = (int64_t[]){LENGTH},
                       .data = values,
                       .size = sizeof values};
    dtf_recv_args args = {
        .struct_size = sizeof args, .from = dtf_node_address(sender), .name = "x", .timeout_ms = TIMEOUT_MS};
    dtf_tensor *got = NULL;
    if (dtf_publish(sender, "x", &sent, error) || dtf_recv_tensor(receiver, &args, &got, error))
        return error->code;
    bool same = got->dtype == sent.dtype && got->rank == 1 && got->shape[0] == LENGTH &&
                got->size == sent.size && memcmp(got->data, values, sent.size) == 0;
    dtf_tensor_free(got);
    if (!same)
        *error = (dtf_error){DTF_DATA_LOSS, "the tensor that arrived differs"};
    return same ? DTF_OK : error->code;
}

int main(int argc, char **argv)
{
    const char *plugin = argc > 1 ? argv[1] : "libdtf_shm.so";
    dtf_error error;
    dtf_node *sender = NULL;
    dtf_node *receiver = NULL;
    bool failed = start(plugin, true, &sender, &error) || start(plugin, false, &receiver, &error) ||
                  move(sender, receiver, &error);
    puts(failed ? error.message : "moved a tensor");
    dtf_node_destroy(receiver);
    dtf_node_destroy(sender);
    return failed;
}
