/* stuck_node CONFIG NAME...: a node that waits for these tensors from ps:0, in step 7, until its input ends.
 */
#include <dtf/dtf.h>

#include <stdio.h>

static void ignore(void *context, const dtf_error *error, dtf_tensor *tensor)
{
    (void)context, (void)error;
    dtf_tensor_free(tensor);
}

int main(int argc, char **argv)
{
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    dtf_error error;
    dtf_code code = dtf_config_read(argv[1], &config, &error);
    if (code == DTF_OK)
        code = dtf_node_create(config, &node, &error);
    if (code == DTF_OK)
        code = dtf_node_start(node, &error);
    for (int i = 2; i < argc && code == DTF_OK; i++) {
        dtf_recv_args args = {.struct_size = sizeof args, .from = "ps:0", .step = 7, .name = argv[i]};
        code = dtf_recv_tensor_async(node, &args, ignore, NULL, NULL, &error);
    }
    if (code == DTF_OK) {
        printf("ready on %s\n", dtf_node_address(node));
        fflush(stdout);
        getchar();
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    dtf_node_destroy(node);
    dtf_config_free(config);
    return code != DTF_OK;
}
