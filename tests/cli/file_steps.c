/* Preloaded into dtf, this asks the test before each call that changes a folder. steps.py is the other end.
 */
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* Blocks until the test answers with an errno, or with 0 to let the call happen. */
static bool is_allowed(const char *call, const char *path)
{
    const char *channel = getenv("FILE_STEPS_FD");
    if (!channel)
        return true;
    int fd = (int)strtol(channel, NULL, 10);
    char message[PATH_MAX];
    int size = snprintf(message, sizeof message, "%s %.4000s", call, path);
    unsigned char verdict = 0;
    if (TEMP_FAILURE_RETRY(write(fd, message, (size_t)size)) != size ||
        TEMP_FAILURE_RETRY(read(fd, &verdict, 1)) != 1 || verdict == 0)
        return true;
    errno = verdict;
    return false;
}

EXPORT int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return is_allowed(flags & RENAME_EXCHANGE ? "exchange" : "rename", to)
               ? (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags)
               : -1;
}

EXPORT int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return renameat2(from_folder, from, to_folder, to, 0);
}

EXPORT int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return is_allowed("link", to) ? (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags) : -1;
}

EXPORT int unlinkat(int folder, const char *path, int flags)
{
    return is_allowed("unlink", path) ? (int)syscall(SYS_unlinkat, folder, path, flags) : -1;
}

EXPORT int mkdirat(int folder, const char *path, mode_t mode)
{
    return is_allowed("mkdir", path) ? (int)syscall(SYS_mkdirat, folder, path, mode) : -1;
}

/* Only the making of an unnamed file is a step. */
EXPORT int openat(int folder, const char *path, int flags, ...)
{
    bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = is_unnamed || (flags & O_CREAT) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return !is_unnamed || is_allowed("unnamed", path) ? (int)syscall(SYS_openat, folder, path, flags, mode)
                                                      : -1;
}

/* Only an exclusive lock that somebody else has is a step. */
EXPORT int flock(int fd, int operation)
{
    int result = (int)syscall(SYS_flock, fd, operation);
    if (result != 0 && errno == EWOULDBLOCK && (operation & LOCK_EX)) {
        is_allowed("busy", "");
        errno = EWOULDBLOCK;
    }
    return result;
}
