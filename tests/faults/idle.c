/* What a connected node costs while nothing moves, on the transport that the argument names. */
#include "base/clock.h"
#include "tests/faults/puppet.h"
#include "tests/faults/usage.h"

#define WINDOW_MS 3000 /* Longer than the time between two heartbeats. */
#define MOST_WINDOWS 5

/* An emulated guest is charged for the time that its host gives to others, so the best window counts. */
static void an_idle_node_uses_under_one_percent_of_a_core(void **state)
{
    (void)state;
    struct puppet *ends[2] = {puppet_with(0), puppet_with(1)};
    assert_ok(puppet_do(ends[0], "publish 300000"));
    assert_ok(puppet_do(ends[1], "receive 0 300000"));
    puppet_tell(ends[1], "receive 0 1");
    /* Keeps the start of that receive out of the first window. A later window would do as well. */
    sleep_ms(200);
    double least[2] = {100, 100};
    for (unsigned window = 0; window < MOST_WINDOWS && MAX(least[0], least[1]) >= 1; window++) {
        uint64_t before[2] = {usage_cpu_ns(ends[0]->pid), usage_cpu_ns(ends[1]->pid)};
        /* The window in which nothing should happen. */
        sleep_ms(WINDOW_MS);
        for (size_t i = 0; i < 2; i++) {
            double percent =
                100.0 * (double)(usage_cpu_ns(ends[i]->pid) - before[i]) / (WINDOW_MS * NS_PER_MS);
            least[i] = MIN(least[i], percent);
        }
    }
    print_message("%.3f%% and %.3f%% of a core\n", least[0], least[1]);
    assert_true(least[0] < 1 && least[1] < 1);
    assert_ok(puppet_do(ends[0], "send 1 1"));
    assert_ok(puppet_reply(ends[1], &error));
}

int main(int argc, char **argv)
{
    puppet_main(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(an_idle_node_uses_under_one_percent_of_a_core, puppets_kill)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
