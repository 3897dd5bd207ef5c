#include "base/available.h"

#include "base/macros.h"
#include "tests/test.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define OPEN_FOLDERS 8

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int make_root(void **root)
{
    *root = strdup("/tmp/dtf-available-XXXXXX");
    if (!*root || !mkdtemp(*root))
        return -1;
    put(*root, "proc/meminfo", "MemTotal: 4194304 kB\nMemAvailable: 1048576 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static int remove_root(void **root)
{
    int failed = nftw(*root, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    free(*root);
    return failed;
}

static void without_a_limit_it_is_the_machines(void **root)
{
    put(*root, "proc/self/cgroup", "0::/job\n");
    put(*root, "sys/fs/cgroup/job/memory.max", "max\n");
    assert_int_equal(memory_available(*root), GIB);
}

static void a_containers_limit_counts(void **root)
{
    put(*root, "proc/self/cgroup", "0::/\n");
    put(*root, "sys/fs/cgroup/memory.max", "1048576\n");
    assert_int_equal(memory_available(*root), MIB);
}

static void the_limit_of_a_group_above_counts(void **root)
{
    put(*root, "proc/self/cgroup", "0::/slurm/job/step\n");
    put(*root, "sys/fs/cgroup/slurm/job/memory.max", "1048576\n");
    put(*root, "sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
    assert_int_equal(memory_available(*root), MIB);
}

static void a_limit_of_version_1_counts(void **root)
{
    put(*root, "proc/self/cgroup", "5:memory:/slurm/job\n4:cpu,cpuacct:/other\n0::/\n");
    put(*root, "sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "1048576\n");
    assert_int_equal(memory_available(*root), MIB);
}

static void what_a_group_uses_counts_but_for_cached_files(void **root)
{
    put(*root, "proc/self/cgroup", "0::/job/step\n");
    put(*root, "sys/fs/cgroup/job/memory.max", "1000\n");
    put(*root, "sys/fs/cgroup/job/memory.current", "950\n");
    put(*root, "sys/fs/cgroup/job/memory.stat", "anon 650\nfile 300\ninactive_file 200\nactive_file 100\n");
    put(*root, "sys/fs/cgroup/job/step/memory.max", "500\n");
    put(*root, "sys/fs/cgroup/job/step/memory.current", "10\n");
    assert_int_equal(memory_available(*root), 350);
    put(*root, "sys/fs/cgroup/job/step/memory.current", "600\n");
    assert_int_equal(memory_available(*root), 0);
}

static void what_a_group_of_version_1_uses_counts(void **root)
{
    put(*root, "proc/self/cgroup", "5:memory:/job\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.usage_in_bytes", "950\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.stat",
        "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n");
    assert_int_equal(memory_available(*root), 350);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(without_a_limit_it_is_the_machines, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_containers_limit_counts, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_limit_of_a_group_above_counts, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_limit_of_version_1_counts, make_root, remove_root),
        cmocka_unit_test_setup_teardown(what_a_group_uses_counts_but_for_cached_files, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(what_a_group_of_version_1_uses_counts, make_root, remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
