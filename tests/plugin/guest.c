#include "tests/plugin/guest.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

bool guest_begin(int argc, char **argv, unsigned rails)
{
    if (!getenv("DTF_TEST_GUEST") || (rails > 1 && if_nametoindex("rail1a") == 0)) {
        printf("skipped: it changes network devices, so it runs only in the guest, with GUEST_RAILS=%u\n",
               rails);
        return false;
    }
    cmocka_set_test_filter(getenv("DTF_TEST_ONLY"));
    /* A link that goes down takes its device's management queue pair with it for good, and librdmacm too. */
    shell(
        "rdma resource show qp | sed -n 's|^link rxe\\(.\\)/1 .* GSI state ERR.*|\\1|p' | while read -r n; do"
        " rdma link delete rxe$n && rdma link add rxe$n type rxe netdev rail$((n / 2))$(echo $((n % 2)) | tr "
        "01 ab);"
        " done; chmod 666 /dev/infiniband/*");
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
