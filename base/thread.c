#include "base/thread.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#define ADDRESS_SPACE_PER_HEAP (512 * MIB)
#define USUAL_HEAPS_PER_CORE 8

dtf_code thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                      dtf_error *error)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "start the thread %s: %s; raise `ulimit -v` or `ulimit -u`", name,
                         strerror(failure));
    pthread_setname_np(*thread, name);
    return DTF_OK;
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t deadline)
{
    if (deadline == 0 || deadline == CLOCK_NEVER)
        return pthread_cond_wait(cond, lock) == 0;
    struct timespec until = clock_timespec(deadline);
    return pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until) == 0;
}

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

dtf_code threads_check_room(const char *name, unsigned count, size_t spare, dtf_error *error)
{
    pthread_t *threads = calloc(count, sizeof *threads);
    void *room = threads ? mmap(NULL, spare, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (room == MAP_FAILED) {
        free(threads);
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start the thread %s: out of memory", name);
    }
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    unsigned started = 0;
    pthread_mutex_lock(&gate);
    while (started < count && thread_start(&threads[started], name, pass_gate, &gate, error) == DTF_OK)
        started++;
    pthread_mutex_unlock(&gate);
    for (unsigned i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    munmap(room, spare);
    free(threads);
    return started == count ? DTF_OK : DTF_RESOURCE_EXHAUSTED;
}

void threads_fit_address_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || getenv("MALLOC_ARENA_MAX"))
        return;
    rlim_t heaps = limit.rlim_cur / ADDRESS_SPACE_PER_HEAP;
    if (heaps < (rlim_t)get_nprocs() * USUAL_HEAPS_PER_CORE)
        mallopt(M_ARENA_MAX, (int)MAX(heaps, 1));
}
