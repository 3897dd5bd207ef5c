/* A puppet's process. Its standard input is a socket, which brings commands and takes a dtf_error for each.
 */
#ifndef DTF_TESTS_FAULTS_PUPPET_NODE_H
#define DTF_TESTS_FAULTS_PUPPET_NODE_H

#include <stddef.h>

#define PUPPETS 3
#define PUPPET_COMMAND_SIZE 64

/* Gives the exit status. */
int puppet_node_run(const char *json, size_t lock_kib);

#endif
