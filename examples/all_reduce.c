/* Each task of a cluster runs this: it connects, sums a vector with the others, and shuts down.
 *
 *   all_reduce CONFIG JOB:INDEX [SECONDS]
 *
 * SECONDS bounds each wait for the others in the group (default 60).
 * examples/run-four starts four of them on one host. */
#include <dtf/dtf.h>

#include <stdio.h>
#include <stdlib.h>

#define LENGTH 100000
#define DEFAULT_SECONDS 60

static dtf_code sum(dtf_node *node, uint64_t timeout_ms, dtf_error *error)
{
    /* A task that has left looks like one that is late, so only a timeout ends the wait for it. */
    dtf_group_options gather = {.struct_size = sizeof gather, .timeout_ms = timeout_ms};
    dtf_all_reduce_args reduce = {.struct_size = sizeof reduce, .timeout_ms = timeout_ms};
    dtf_group *group = NULL;
    float *values = NULL;
    dtf_code code;
    if ((code = dtf_group_create(node, &gather, &group, error)) == DTF_OK &&
        (code = dtf_alloc(node, LENGTH * sizeof *values, (void **)&values, error)) == DTF_OK) {
        for (int i = 0; i < LENGTH; i++)
            values[i] = (float)(dtf_group_rank(group) + 1) * (float)i;
        dtf_tensor tensor = {.struct_size = sizeof tensor,
                             .dtype = DTF_FLOAT32,
                             .rank = 1,
                             .shape = (int64_t[]){LENGTH},
                             .data = values,
                             .size = LENGTH * sizeof *values};
        code = dtf_all_reduce(group, &reduce, &tensor, error);
    }
    if (code == DTF_OK)
        printf("%s has %g %g %g ... %g\n", dtf_node_task(node), values[0], values[1], values[2],
               values[LENGTH - 1]);
    dtf_free(node, values);
    dtf_group_destroy(group);
    return code;
}

int main(int argc, char **argv)
{
    uint64_t seconds = argc == 4 ? strtoul(argv[3], NULL, 10) : DEFAULT_SECONDS;
    if (argc < 3 || argc > 4 || seconds == 0) {
        fprintf(stderr, "usage: %s CONFIG JOB:INDEX [SECONDS]\n", argv[0]);
        return 2;
    }
    dtf_error error;
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    dtf_member *member = NULL;
    bool failed = dtf_config_read(argv[1], &config, &error) || dtf_config_set_task(config, argv[2], &error) ||
                  dtf_node_create(config, &node, &error) || dtf_node_start(node, &error) ||
                  dtf_member_create(node, NULL, &member, &error) || dtf_member_connect(member, &error) ||
                  sum(node, seconds * 1000, &error) || dtf_member_shutdown(member, &error);
    if (failed)
        fprintf(stderr, "%s: %s\n", argv[2], error.message);
    dtf_member_destroy(member);
    dtf_node_destroy(node);
    dtf_config_free(config);
    return failed;
}
