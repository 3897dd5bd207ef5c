#include "tests/security/secrets.h"

#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/dtf-secrets-XXXXXX";

static void run(const char *const *arguments)
{
    pid_t pid;
    int status;
    assert_int_equal(posix_spawnp(&pid, arguments[0], NULL, NULL, (char *const *)arguments, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

void shell(const char *line)
{
    run((const char *[]){"sh", "-ec", line, NULL});
}

int secrets_setup(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    run((const char *[]){MAKE_CREDENTIALS, folder, pair_host(0), NULL});
    unsetenv("DTF_TOKEN");
    setenv("XDG_CONFIG_HOME", folder, 1);
    return chdir(folder);
}

int secrets_teardown(void **state)
{
    (void)state;
    run((const char *[]){"rm", "-r", folder, NULL});
    return chdir("/");
}
