/* Nodes that start, transfer and stop, again and again, leave nothing behind. */
#include "tests/control/team.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define CYCLES 200
#define WARM_UP_CYCLES 10
/* An emulated cycle takes about a second. One descriptor, thread or pinned page shows in a few. */
#define GUEST_SHORTENING 10
#define PAYLOAD_SIZE (100 * KIB)
/* What malloc and gRPC keep for reuse. A leak of 1 KiB in each cycle is past it. */
#define HEAP_SLACK (150 * KIB)

struct holdings {
    size_t descriptors, threads, shared_mappings, pinned_kib, heap;
};

/* The lines that contain `part`, and the number after it in the last of them. */
static size_t scan(const char *path, const char *part, size_t *number)
{
    char line[1024];
    size_t count = 0;
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    while (fgets(line, sizeof line, file)) {
        const char *found = strstr(line, part);
        count += found != NULL;
        if (found && number)
            *number = strtoul(found + strlen(part), NULL, 10);
    }
    fclose(file);
    return count;
}

/* A sanitizer has its own heap, so mallinfo2 sees nothing there; LeakSanitizer checks at exit instead. */
static struct holdings measure(void)
{
    struct holdings now = {.descriptors = count_entries("/proc/self/fd"),
                           .threads = count_entries("/proc/self/task"),
                           .shared_mappings = scan("/proc/self/maps", " rw-s ", NULL)};
    scan("/proc/self/status", "VmPin:", &now.pinned_kib);
    struct mallinfo2 heap = mallinfo2();
    now.heap = heap.uordblks + heap.hblkhd;
    return now;
}

static bool is_within(const struct holdings *goal, struct holdings *now)
{
    *now = measure();
    return now->threads <= goal->threads && now->descriptors <= goal->descriptors;
}

/* gRPC ends its threads and closes its sockets in the background. */
static struct holdings measure_at_rest(const struct holdings *goal)
{
    struct holdings now;
    eventually(is_within(goal, &now));
    return now;
}

/* One receive is still pending at the stop, and the nodes take turns to stop first. */
static void cycle(unsigned number, void *data)
{
    static const int64_t length = PAYLOAD_SIZE;
    dtf_node *nodes[] = {team_node(2, 0, NULL), team_node(2, 1, NULL)};
    fill(data, PAYLOAD_SIZE, number);
    dtf_tensor tensor = byte_tensor(data, &length);
    dtf_tensor *received = NULL;
    struct outcome sent = {0}, pending = {0};
    assert_ok(dtf_recv_tensor_async(nodes[1], FROM("worker:0", .name = "never"), on_tensor, &pending, NULL,
                                    &error));
    assert_ok(dtf_send_async(nodes[0], TO("worker:1", .name = "w"), &tensor, on_done, &sent, NULL, &error));
    assert_ok(dtf_recv_tensor(nodes[1], FROM("worker:0", .name = "w"), &received, &error));
    assert_int_equal(received->size, PAYLOAD_SIZE);
    assert_memory_equal(received->data, data, PAYLOAD_SIZE);
    assert_ok(await(&sent, &error));
    dtf_node_destroy(nodes[number % 2]);
    dtf_node_destroy(nodes[1 - number % 2]);
    assert_int_equal(pending.calls, 1);
}

static void cycles_leak_no_memory_descriptor_or_thread(void **state)
{
    (void)state;
    void *data = filled(PAYLOAD_SIZE, 0);
    for (unsigned i = 0; i < WARM_UP_CYCLES; i++)
        cycle(i, data);
    /* No count says when gRPC is at rest. Too short a pause only raises the baseline. */
    sleep_ms(200);
    struct holdings before = measure();
    unsigned cycles = getenv("DTF_TEST_GUEST") ? CYCLES / GUEST_SHORTENING : CYCLES;
    for (unsigned i = 0; i < cycles; i++)
        cycle(i, data);
    struct holdings after = measure_at_rest(&before);
    assert_in_range(after.descriptors, 1, before.descriptors);
    assert_in_range(after.threads, 1, before.threads);
    assert_int_equal(after.shared_mappings, before.shared_mappings);
    assert_int_equal(after.pinned_kib, 0);
    assert_in_range(after.heap, 0, before.heap + HEAP_SLACK);
    free(data);
}

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(cycles_leak_no_memory_descriptor_or_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
