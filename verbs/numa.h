/* Which NUMA node a device, or some memory, is on. Below 0 means that it is unknown. */
#ifndef DTF_VERBS_NUMA_H
#define DTF_VERBS_NUMA_H

/* `path` is the device's folder in /sys/class/infiniband. */
int numa_node_of_device(const char *path);
/* For a page that is present. */
int numa_node_of_memory(const void *address);

#endif
