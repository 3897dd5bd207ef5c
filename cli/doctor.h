/* The library's diagnosis, for people. */
#ifndef DTF_CLI_DOCTOR_H
#define DTF_CLI_DOCTOR_H

#include <jansson.h>

/* Prints the devices, transfers and findings of dtf_diagnose_json's report on standard output. */
void doctor_print(const json_t *report);

#endif
