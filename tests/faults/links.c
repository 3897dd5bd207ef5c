#include "tests/faults/links.h"

#include "base/macros.h"
#include "tests/test.h"

#include <net/if.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS 24

static unsigned link_count;
static pid_t owner;

__attribute__((format(printf, 1, 2))) static void run(const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    char *words[MAX_WORDS + 1] = {line};
    char *rest = line;
    for (size_t i = 0; i < MAX_WORDS && rest && *rest; i++)
        words[i] = strsep(&rest, " ");
    pid_t pid;
    int status;
    if (posix_spawnp(&pid, line, NULL, NULL, words, environ) != 0 || waitpid(pid, &status, 0) != pid ||
        status != 0) {
        fprintf(stderr, "the command \"%s\" failed\n", format);
        _exit(1);
    }
}

const char *link_name(unsigned link)
{
    static const char *const names[] = {"rail0a", "rail0b", "rail1a", "rail1b"};
    return names[link % COUNT_OF(names)];
}

void link_set_up(unsigned link, bool up)
{
    run("ip link set %s %s", link_name(link), up ? "up" : "down");
}

void link_impair(unsigned link, const char *netem)
{
    run("tc qdisc replace dev %s root netem limit 100000 %s", link_name(link), netem);
}

unsigned links_count_queue_pairs(void)
{
    FILE *list = popen("rdma resource show qp", "re"); /* NOLINT(cert-env33-c): the command is fixed. */
    if (!list)
        return 0;
    unsigned count = 0;
    for (char line[512]; fgets(line, sizeof line, list);)
        count += strstr(line, " type RC ") != NULL;
    pclose(list);
    return count;
}

static void put_back(void)
{
    for (unsigned link = 0; getpid() == owner && link < link_count; link++) {
        link_set_up(link, true);
        run("tc qdisc del dev %s root", link_name(link));
    }
}

void links_take(unsigned rails)
{
    link_count = 2 * rails;
    if (!getenv("DTF_TEST_GUEST") || if_nametoindex(link_name(link_count - 1)) == 0) {
        printf("skipped: run it with GUEST_RAILS=%u scripts/with-rdma --guest\n", rails);
        exit(TEST_SKIPPED);
    }
    for (unsigned link = 0; link < link_count; link++)
        link_impair(link, "");
    owner = getpid();
    atexit(put_back);
}
