/* Readers that serve each other: over the transport that the argument names. The first copies the model to a
 * file, and stops half way until it is let go. The others read into memory. */
#include "tests/control/fixture.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE (3 * MIB + 5)
#define HALF (3 * MIB / 2)

static const int64_t sizes[] = {100, SIZE};
static const char *const names[] = {"small", "large"};
static char *weights;
static char served[64], copy[64];
static atomic_bool is_stopped, may_go_on;

struct relay {
    dtf_node *node;
    dtf_model_open_args source;
    pthread_t thread;
    char *memory;
    dtf_error error;
};

static void stop_half_way(void *context, const dtf_checkpoint_info *info)
{
    (void)context;
    is_stopped |= info->transferred_bytes >= HALF;
    while (is_stopped && !may_go_on)
        usleep(1000);
}

static void *pull_to_file(void *argument)
{
    struct relay *relay = argument;
    dtf_checkpoint_pull_args args = {
        .struct_size = sizeof args, .source = &relay->source, .path = copy, .on_progress = stop_half_way};
    dtf_checkpoint_pull(relay->node, &args, NULL, &relay->error);
    return NULL;
}

static void *pull_to_memory(void *argument)
{
    struct relay *relay = argument;
    dtf_model_reader *reader;
    if (dtf_model_open(relay->node, &relay->source, &reader, &relay->error) != DTF_OK)
        return NULL;
    dtf_model_part parts[] = {{.name = names[0], .data = relay->memory + SIZE, .size = (size_t)sizes[0]},
                              {.name = names[1], .data = relay->memory, .size = SIZE}};
    dtf_model_fetch(reader, parts, COUNT_OF(parts), &relay->error);
    dtf_model_close(reader);
    return NULL;
}

static void start(struct relay *relay, const dtf_node *publisher, const char *model, void *(*pull)(void *))
{
    char json[512];
    snprintf(json, sizeof json, "{%s}", pair_transport(1));
    *relay = (struct relay){.source = {.struct_size = sizeof relay->source,
                                       .from = dtf_node_address(publisher),
                                       .model = model,
                                       .timeout_ms = PATIENCE_MS,
                                       .relay = true},
                            .memory = calloc(SIZE + (size_t)sizes[0], 1)};
    dtf_config *config = NULL;
    assert_ok(dtf_config_parse(json, strlen(json), &config, &error));
    dtf_config_set_listening(config, false);
    dtf_config_set_relaying(config, true);
    assert_ok(dtf_node_create(config, &relay->node, &error));
    dtf_config_free(config);
    started(relay->node);
    assert_int_equal(pthread_create(&relay->thread, NULL, pull, relay), 0);
}

static void finish(struct relay *relay, bool has_weights)
{
    pthread_join(relay->thread, NULL);
    assert_string_equal(relay->error.message, "");
    assert_true(!has_weights || memcmp(relay->memory, weights, SIZE + (size_t)sizes[0]) == 0);
}

static void destroy(struct relay *relays, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        dtf_node_destroy(relays[i].node);
        free(relays[i].memory);
    }
    assert_int_equal(unlink(copy), 0);
}

/* Whether its second peer has given the node 1 MiB. */
static bool has_relayed_bytes(dtf_node *node)
{
    char *json = NULL;
    assert_ok(dtf_stats_json(node, NULL, 0, &json, &error));
    static const char key[] = "\"bytes_received\": ";
    const char *at = strstr(json, "\"peers\"");
    for (int i = 0; at && i < 2; i++)
        at = strstr(at + 1, "\"transport\": ");
    at = at ? strstr(at, key) : NULL;
    bool has = at && strtoull(at + strlen(key), NULL, 10) >= MIB;
    free(json);
    return has;
}

static void line_up(struct relay *relays, size_t count, const dtf_node *publisher, const char *model)
{
    is_stopped = may_go_on = false;
    start(&relays[0], publisher, model, pull_to_file);
    assert_eventually(is_stopped);
    for (size_t i = 1; i < count; i++) {
        start(&relays[i], publisher, model, pull_to_memory);
        assert_eventually(has_relayed_bytes(relays[i].node));
    }
}

static void publish(dtf_node *node)
{
    dtf_tensor tensors[] = {byte_tensor(weights + SIZE, &sizes[0]), byte_tensor(weights, &sizes[1])};
    dtf_model_publish_args args = {.struct_size = sizeof args,
                                   .version = 1,
                                   .count = COUNT_OF(tensors),
                                   .names = names,
                                   .tensors = tensors};
    assert_ok(dtf_model_publish(node, &args, &error));
}

static void files_and_memory_are_relayed_while_they_arrive(void **state)
{
    struct pair *pair = *state;
    publish(pair->ps);
    const char *const models[] = {"", "file"};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct relay relays[3];
        line_up(relays, COUNT_OF(relays), pair->ps, models[i]);
        may_go_on = true;
        for (size_t j = 0; j < COUNT_OF(relays); j++)
            finish(&relays[j], j > 0);
        if (i == 0) {
            dtf_checkpoint_publish_args args = {.struct_size = sizeof args, .model = "file", .path = served};
            assert_int_equal(link(copy, served), 0);
            assert_ok(dtf_checkpoint_publish(pair->ps, &args, &error));
        }
        destroy(relays, COUNT_OF(relays));
    }
    assert_int_equal(unlink(served), 0);
}

static void a_relays_wrong_byte_is_fetched_again(void **state)
{
    struct pair *pair = *state;
    publish(pair->ps);
    struct relay relays[3];
    line_up(relays, 2, pair->ps, NULL);
    /* Through the kernel, since ThreadSanitizer can't know that the relay is past this byte. */
    int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
    off_t first = (off_t)(uintptr_t)relays[1].memory;
    uint64_t word;
    assert_eventually(pread(memory, &word, sizeof word, first) > 0 &&
                      memcmp(&word, weights, sizeof word) == 0);
    assert_int_equal(pwrite(memory, &(uint64_t){~word}, sizeof word, first), sizeof word);
    close(memory);
    start(&relays[2], pair->ps, NULL, pull_to_memory);
    assert_eventually(has_relayed_bytes(relays[2].node));
    may_go_on = true;
    for (size_t j = 0; j < COUNT_OF(relays); j++)
        finish(&relays[j], j == 2);
    assert_true(counter(relays[2].node, dtf_node_address(pair->ps), "bytes_received") >= (int64_t)SIZE);
    destroy(relays, COUNT_OF(relays));
}

static void a_node_that_serves_nothing_cannot_relay(void **state)
{
    struct pair *pair = *state;
    dtf_node *node = outsider();
    dtf_model_reader *reader;
    dtf_model_open_args args = {
        .struct_size = sizeof args, .from = dtf_node_address(pair->ps), .relay = true};
    assert_fails(dtf_model_open(node, &args, &reader, &error), DTF_FAILED_PRECONDITION, "set_relaying");
    dtf_node_destroy(node);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, pair_setup, pair_teardown)

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    char folder[] = "/tmp/dtf-relays-XXXXXX";
    if (!mkdtemp(folder))
        return EXIT_FAILURE;
    snprintf(served, sizeof served, "%s/served.safetensors", folder);
    snprintf(copy, sizeof copy, "%s/copy.safetensors", folder);
    weights = filled(SIZE + (size_t)sizes[0], 1);
    const struct CMUnitTest tests[] = {
        TEST(files_and_memory_are_relayed_while_they_arrive),
        TEST(a_relays_wrong_byte_is_fetched_again),
        TEST(a_node_that_serves_nothing_cannot_relay),
    };
    if (argc > 1 && strcmp(argv[1], "rdma") == 0)
        cmocka_set_test_filter("files_*");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(weights);
    rmdir(folder);
    return failures;
}
