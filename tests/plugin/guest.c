#include "tests/plugin/guest.h"

#include <linux/capability.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

bool guest_begin(int argc, char **argv, unsigned rails)
{
    if (!getenv("DTF_TEST_GUEST") || (rails > 1 && if_nametoindex("rail1a") == 0)) {
        printf("skipped: it changes network devices, so it runs only in the guest, with GUEST_RAILS=%u\n",
               rails);
        return false;
    }
    cmocka_set_test_filter(getenv("DTF_TEST_ONLY"));
    return rig_begin(argc, argv);
}

void shell(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): a fixed command */
}

void shell_until(const char *command)
{
    poll_until(system(command) == 0); /* NOLINT(cert-env33-c): a fixed command */
}

uint64_t device_counter(const char *device, const char *name)
{
    rig_sleep_ms(20);
    char text[128];
    (void)snprintf(text, sizeof text, "/sys/class/infiniband/%s/ports/1/hw_counters/%s", device, name);
    FILE *file = fopen(text, "re");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    return strtoull(text, NULL, 10);
}

int guest_teardown(void **state)
{
    pair_teardown(state);
    shell(
        "for end in 0a 0b 1a 1b; do echo qdisc del dev rail$end root; done | tc -force -batch - 2>/dev/null;"
        "for end in 0a 0b 1a 1b; do echo link set rail$end up; done | ip -force -batch - 2>/dev/null; true");
    shell_until("! grep -q DOWN /sys/class/infiniband/*/ports/1/state");
    return 0;
}

void wait_for_bytes_sent(struct session *session, uint64_t bytes)
{
    poll_until(session_counters(session).bytes_sent >= bytes);
}

void guest_widen(struct pair *pair)
{
    fetch_simply(&pair->ab, MIB);
    wait_until(strstr(pair->ab.path, "; also ") && strstr(pair->ba.path, "; also "));
}

void guest_limit_locked_memory(size_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective = sets[0].permitted & ~(bytes ? 1U << CAP_IPC_LOCK : 0);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
    assert_int_equal(
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes ? bytes : RLIM_INFINITY, RLIM_INFINITY}), 0);
}
