#include "plugin/transfer/contention.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in "0.52 0.58 0.59 3/412 9876". It counts this thread, so 0 means that a sandbox fakes the file. */
static long runnable_threads(void)
{
    char text[128] = "";
    int fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    const char *space = size > 0 ? memrchr(text, ' ', strcspn(text, "/")) : NULL;
    return space ? strtol(space, NULL, 10) : 0;
}

bool contention_cores_are_crowded(void)
{
    cpu_set_t cores;
    long runnable = runnable_threads();
    return runnable == 0 || sched_getaffinity(0, sizeof cores, &cores) != 0 || runnable > CPU_COUNT(&cores);
}
