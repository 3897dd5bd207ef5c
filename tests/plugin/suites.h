/* The groups of tests that hold for any plugin. Each returns its number of failures. */
#ifndef DTF_TESTS_PLUGIN_SUITES_H
#define DTF_TESTS_PLUGIN_SUITES_H

#include "tests/plugin/rig.h"

int run_payload_tests(void);
int run_waiting_tests(void);
int run_session_tests(void);

#endif
