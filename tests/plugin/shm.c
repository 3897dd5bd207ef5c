/* What is particular to the shared-memory plugin. */
#include "tests/plugin/rig.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void fetch_plain(struct session *session)
{
    struct fetch fetch = {.order = {.size = 5 * MIB + 3, .source = FROM_PLAIN},
                          .expect_in = session->end->plain};
    fetch_start(session, &fetch);
    fetch_check(&fetch);
}

static void any_memory_moves_in_one_trip_with_one_copy(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    assert_contains(pair->ab.path, "with one copy");
    fetch_plain(&pair->ab);
    assert_int_equal(session_counters(&pair->ab).round_trips, 1);
    assert_int_equal(session_counters(&pair->ab).copied_bytes + session_counters(&pair->ba).copied_bytes, 0);
}

static void another_process_is_read_in_place_where_the_kernel_allows(void **state)
{
    struct pair *pair = pair_open_remote(state, "");
    char byte;
    /* The kernel checks the permission before the address. */
    ssize_t copied =
        process_vm_readv(pair->child, &(struct iovec){&byte, 1}, 1, &(struct iovec){NULL, 1}, 1, 0);
    assert_contains(pair->ab.path, copied < 0 && errno == EFAULT ? "with one copy" : "through a ring");
    fetch_plain(&pair->ab);
}

/* What an offer ends with is the secret word and its address. */
static void spoil_word(uint8_t *offer, size_t size)
{
    offer[size - 2 * sizeof(uint64_t)] ^= 1;
}

static void an_end_that_holds_the_socket_but_not_the_offers_secret_is_refused(void **state)
{
    struct pair *pair = pair_create(state, "", "");
    pair->ab.tamper_with_offer = spoil_word;
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    wait_until(pair->ba.down.code);
    assert_int_equal(pair->ba.down.code, DTF_UNAUTHENTICATED);
    assert_false(pair->ab.up || pair->ba.up);
}

static void a_forked_child_neither_harms_a_session_nor_keeps_it_alive(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
        _exit(0);
    }
    fetch_plain(&pair->ab);
    session_close(&pair->ab);
    wait_until(pair->ba.down.code);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

static void each_direction_has_its_own_method(void **state)
{
    struct pair *pair = pair_open(state, "method=ring", "");
    assert_contains(pair->ab.path, "through a ring");
    fetch_plain(&pair->ab);
    fetch_plain(&pair->ba);
    assert_int_equal(session_counters(&pair->ba).copied_bytes, 5 * MIB + 3);
    assert_int_equal(session_counters(&pair->ab).copied_bytes, 0);
}

static size_t count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    assert_non_null(listing);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += strcmp(folder, "/dev/shm") != 0 || strstr(entry->d_name, "dtf");
    closedir(listing);
    return count;
}

static void a_death_is_noticed_without_a_heartbeat_and_leaves_nothing(void **state)
{
    size_t descriptors = count_entries("/proc/self/fd");
    size_t names = count_entries("/dev/shm");
    struct pair *pair = pair_open_remote(state, "peer_timeout_ms=2000000000");
    struct fetch fetch = {.order = {.size = MIB, .hold = true}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_plain(&pair->ab);
    assert_int_equal(kill(pair->child, SIGKILL), 0);
    assert_int_equal(fetch_wait(&fetch), DTF_UNAVAILABLE);
    assert_contains(fetch.error.message, "it has died");
    pair_teardown(state);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    assert_int_equal(count_entries("/dev/shm"), names);
}

/* The request is out, and the receiver's thread is held up, when the sender takes its buffer back. */
static void a_buffer_that_the_sender_has_taken_back_is_not_delivered(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    struct fetch large = {.order = {.size = MIB, .hold = true}, .expect_in = pair->a.plain};
    struct fetch small;
    fetch_start(&pair->ab, &large);
    pair_stall(pair, &small);
    rig_release(&pair->b, 0);
    poll_until(session_counters(&pair->ba).bytes_sent >= MIB);
    memset(pair->a.plain + 8, RIG_POISON, MIB - 8);
    session_close(&pair->ba);
    pair_resume(pair, &small);
    assert_int_equal(fetch_wait(&large), DTF_UNAVAILABLE);
    assert_true(rig_is_poisoned(pair->a.plain + 8, MIB - 8));
}

/* As a container's profile may. It lasts, so this is the last test. */
static void a_kernel_that_forbids_reading_a_peer_gets_the_ring(void **state)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}), 0);
    struct pair *pair = pair_open_remote(state, "");
    assert_contains(pair->ab.path, "through a ring");
    fetch_plain(&pair->ab);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(any_memory_moves_in_one_trip_with_one_copy),
        pair_test(another_process_is_read_in_place_where_the_kernel_allows),
        pair_test(an_end_that_holds_the_socket_but_not_the_offers_secret_is_refused),
        pair_test(a_forked_child_neither_harms_a_session_nor_keeps_it_alive),
        pair_test(each_direction_has_its_own_method),
        pair_test(a_death_is_noticed_without_a_heartbeat_and_leaves_nothing),
        pair_test(a_buffer_that_the_sender_has_taken_back_is_not_delivered),
        pair_test(a_kernel_that_forbids_reading_a_peer_gets_the_ring),
    };
    return rig_begin(argc, argv) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
