/* The findings that Soft-RoCE can't be made to cause, from inventories that are written out here. */
#include "plugin/rdma/survey.h"
#include "tests/test.h"

#include <stdlib.h>

static void expect_error(struct inventory_device device, const char *id, const char *remedy)
{
    struct survey survey = {.wanted = &(struct port_options){PORT_OPTIONS_OPEN, .most = 1},
                            .inventory = calloc(1, sizeof(struct inventory) + sizeof device)};
    survey.inventory->devices[survey.inventory->count++] = device;
    char text[4096] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    findings_write(out, &survey);
    assert_int_equal(fclose(out), 0);
    inventory_free(survey.inventory);
    char start[128];
    (void)snprintf(start, sizeof start, "{\"id\": \"%s\", \"severity\": \"error\"", id);
    assert_memory_equal(text, start, strlen(start));
    assert_contains(text, remedy);
}

static struct inventory_device infiniband(enum ibv_port_state state)
{
    return (struct inventory_device){
        .name = "mlx5_0",
        .ports = {{.number = 1, .attributes = {.state = state, .link_layer = IBV_LINK_LAYER_INFINIBAND}}},
        .port_count = 1};
}

static void an_infiniband_port_lacks_its_link_or_its_subnet_manager(void **state)
{
    (void)state;
    expect_error(infiniband(IBV_PORT_DOWN), "port_down", "ibportstate -C mlx5_0");
    expect_error(infiniband(IBV_PORT_INIT), "no_subnet_manager", "opensm");
}

static void a_device_of_another_kind_is_named(void **state)
{
    (void)state;
    expect_error((struct inventory_device){.name = "efa_0", .access = DEVICE_UNSUPPORTED},
                 "unsupported_device", "DTF_DEVICES");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_infiniband_port_lacks_its_link_or_its_subnet_manager),
        cmocka_unit_test(a_device_of_another_kind_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
