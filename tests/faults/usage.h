/* What a process uses, by the kernel's account. Each gives 0 for a process that is gone. */
#ifndef DTF_TESTS_FAULTS_USAGE_H
#define DTF_TESTS_FAULTS_USAGE_H

#include <stdint.h>
#include <sys/types.h>

/* A number from /proc/PID/status, such as that of "RssAnon:" in KiB. */
uint64_t usage_status(pid_t pid, const char *label);
uint64_t usage_descriptors(pid_t pid);
uint64_t usage_cpu_ns(pid_t pid);

#endif
