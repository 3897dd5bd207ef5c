/* Checks a plugin against the promises of <dtf/plugin.h>. */
#include "tests/plugin/suites.h"

int main(int argc, char **argv)
{
    if (!rig_begin(argc, argv))
        return TEST_SKIPPED;
    return run_payload_tests() + run_waiting_tests() + run_session_tests() > 0;
}
