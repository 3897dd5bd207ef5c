#include "control/memory/arena.h"

#include "base/macros.h"
#include "tests/test.h"
#include "tests/wait.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4
#define SLOTS 64
#define HOUR_MS 3600000

static struct arena *arena;
static atomic_size_t registrations;
static atomic_size_t background_registrations;
static atomic_size_t unregistrations;
static _Thread_local size_t unregistrations_here;
static bool refusing;

static bool on_register(void *context, const dtf_buffer *region)
{
    (void)context, (void)region;
    arena_usage(arena); /* Would deadlock under the arena's lock. */
    registrations++;
    return !refusing;
}

static bool on_register_soon(void *context, const dtf_buffer *region)
{
    background_registrations++;
    return on_register(context, region);
}

static void on_unregister(void *context, void *data)
{
    (void)context, (void)data;
    unregistrations_here++;
    unregistrations++;
}

static dtf_code create_with(struct arena_retention retention)
{
    registrations = background_registrations = unregistrations = 0;
    unregistrations_here = 0;
    refusing = false;
    struct arena_registrar registrar = {NULL, on_register, on_register_soon, on_unregister};
    return arena_create(&registrar, retention, &arena, NULL);
}

static int create_arena(void **unused)
{
    (void)unused;
    return create_with(arena_usual_retention());
}

static int destroy_arena(void **unused)
{
    (void)unused;
    arena_destroy(arena);
    return registrations != unregistrations;
}

static char *take(size_t size)
{
    void *memory = NULL;
    assert_int_equal(arena_alloc(arena, size, &memory, NULL), DTF_OK);
    assert_int_equal((uintptr_t)memory % ARENA_ALIGNMENT, 0);
    return memory;
}

static void it_starts_small_and_grows_in_few_steps(void **state)
{
    (void)state;
    assert_int_equal(arena_usage(arena).mapped_bytes, 0);
    assert_ptr_not_equal(take(0), take(0));
    assert_int_equal(arena_usage(arena).mapped_bytes, ARENA_FIRST_REGION);
    for (int i = 0; i < 10000; i++)
        take(10000);
    assert_in_range(registrations, 2, 9);
}

static void a_steady_state_registers_nothing(void **state)
{
    (void)state;
    static const size_t sizes[] = {4, 5 * MIB + 1, 4096, 100 * MIB + 3, MIB, 70000};
    size_t warm = 0;
    for (int step = 0; step < 100; step++) {
        char *held[COUNT_OF(sizes)];
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            held[i] = take(sizes[i]);
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            arena_free(arena, held[(i + (size_t)step) % COUNT_OF(sizes)]);
        warm = step == 1 ? registrations : warm;
    }
    assert_int_equal(registrations, warm);
}

static void freed_neighbours_merge(void **state)
{
    (void)state;
    char *pieces[256];
    for (size_t i = 0; i < 256; i++)
        pieces[i] = take(ARENA_FIRST_REGION / 256);
    for (size_t i = 0; i < 256; i++)
        arena_free(arena, pieces[i * 37 % 256]);
    assert_ptr_equal(take(ARENA_FIRST_REGION), pieces[0]);
    assert_int_equal(registrations, 1);
}

static void overwritten_regions_and_stray_frees_do_no_harm(void **state)
{
    (void)state;
    char *first = take(100);
    char *second = take(100);
    arena_free(arena, first);
    memset(first, 0xff, ARENA_FIRST_REGION);
    arena_free(arena, first);
    arena_free(arena, second + 64);
    arena_free(arena, NULL);
    assert_int_equal(arena_usage(arena).allocated_bytes, 128);
    arena_free(arena, second);
    assert_ptr_equal(take(ARENA_FIRST_REGION), first);
}

static void refused_memory_is_handed_out_and_used_last(void **state)
{
    (void)state;
    char *registered = take(ARENA_FIRST_REGION);
    refusing = true;
    char *unregistered = take(64);
    unregistered[63] = 1;
    arena_free(arena, registered);
    assert_ptr_equal(take(64), registered);
}

static void only_large_prompt_regions_are_registered_in_the_background(void **state)
{
    (void)state;
    void *small, *large, *again;
    assert_int_equal(arena_alloc_promptly(arena, ARENA_LARGEST_PROMPT_REGION, &small, NULL), DTF_OK);
    assert_int_equal(background_registrations, 0);
    assert_int_equal(arena_alloc_promptly(arena, ARENA_LARGEST_REGION, &large, NULL), DTF_OK);
    arena_free(arena, large);
    assert_ptr_not_equal(take(ARENA_LARGEST_REGION), large);
    assert_int_equal(arena_alloc_promptly(arena, ARENA_LARGEST_REGION, &again, NULL), DTF_OK);
    assert_ptr_equal(again, large);
    assert_int_equal(background_registrations, 1);
}

static void await_background_unregistrations(size_t count)
{
    eventually(unregistrations >= count);
    assert_int_equal(unregistrations, count);
    assert_int_equal(unregistrations_here, 0);
}

static void take_and_free_six(size_t size)
{
    char *held[6];
    for (size_t i = 0; i < COUNT_OF(held); i++)
        held[i] = take(size);
    for (size_t i = 0; i < COUNT_OF(held); i++)
        arena_free(arena, held[i]);
}

static void steps_that_free_gibibytes_register_them_once(void **state)
{
    (void)state;
    assert_int_equal(create_with((struct arena_retention){HOUR_MS, UINT64_MAX}), DTF_OK);
    for (int step = 0; step < 3; step++)
        take_and_free_six(256 * MIB);
    assert_int_equal(registrations, 6);
}

static void regions_that_go_unused_are_given_back(void **state)
{
    (void)state;
    assert_int_equal(create_with((struct arena_retention){20, UINT64_MAX}), DTF_OK);
    take(ARENA_FIRST_REGION);
    for (size_t round = 1; round <= 2; round++) {
        arena_free(arena, take(ARENA_FIRST_REGION));
        await_background_unregistrations(round);
        assert_int_equal(arena_usage(arena).regions, 1);
    }
}

static void idle_regions_beyond_the_bound_are_given_back(void **state)
{
    (void)state;
    const size_t bound = 4 * ARENA_LARGEST_REGION;
    assert_int_equal(create_with((struct arena_retention){HOUR_MS, bound}), DTF_OK);
    take_and_free_six(ARENA_LARGEST_REGION);
    await_background_unregistrations(2);
    assert_int_equal(arena_usage(arena).mapped_bytes, bound);

    for (int i = 0; i < 3; i++)
        arena_free(arena, take(bound + 1));
    await_background_unregistrations(6);
    assert_int_equal(registrations, 7);
    assert_int_equal(arena_usage(arena).regions, 1);
}

static void an_impossible_size_is_an_error(void **state)
{
    (void)state;
    void *memory;
    dtf_error error;
    assert_int_equal(arena_alloc(arena, SIZE_MAX, &memory, NULL), DTF_RESOURCE_EXHAUSTED);
    assert_int_equal(arena_alloc(arena, SIZE_MAX / 8, &memory, &error), DTF_RESOURCE_EXHAUSTED);
    assert_contains(error.message, "out of memory");
}

struct churn {
    pthread_t thread;
    unsigned seed;
    bool failed;
};

static void *churn(void *argument)
{
    struct churn *self = argument;
    struct slot {
        void *memory;
        size_t words;
    } slots[SLOTS] = {0};
    for (int i = 0; i < 20000 && !self->failed; i++) {
        struct slot *slot = &slots[rand_r(&self->seed) % SLOTS];
        struct slot **owner = slot->memory;
        self->failed = owner && (owner[0] != slot || owner[slot->words - 1] != slot);
        arena_free(arena, owner);
        slot->words = 1 + (size_t)rand_r(&self->seed) % ((size_t)1 << rand_r(&self->seed) % 16);
        if (arena_alloc(arena, slot->words * sizeof(void *), &slot->memory, NULL) != DTF_OK)
            abort();
        owner = slot->memory;
        owner[0] = owner[slot->words - 1] = slot;
    }
    for (size_t i = 0; i < SLOTS; i++)
        arena_free(arena, slots[i].memory);
    return NULL;
}

static void threads_with_varied_sizes_never_overlap_and_stay_bounded(void **state)
{
    (void)state;
    struct churn threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        threads[i] = (struct churn){.seed = i};
        assert_int_equal(pthread_create(&threads[i].thread, NULL, churn, &threads[i]), 0);
    }
    for (unsigned i = 0; i < THREADS; i++) {
        pthread_join(threads[i].thread, NULL);
        assert_false(threads[i].failed);
    }
    assert_int_equal(arena_usage(arena).allocated_bytes, 0);
    assert_in_range(arena_usage(arena).mapped_bytes, 1, 64 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_starts_small_and_grows_in_few_steps, create_arena, destroy_arena),
        cmocka_unit_test_setup_teardown(a_steady_state_registers_nothing, create_arena, destroy_arena),
        cmocka_unit_test_setup_teardown(freed_neighbours_merge, create_arena, destroy_arena),
        cmocka_unit_test_setup_teardown(overwritten_regions_and_stray_frees_do_no_harm, create_arena,
                                        destroy_arena),
        cmocka_unit_test_setup_teardown(refused_memory_is_handed_out_and_used_last, create_arena,
                                        destroy_arena),
        cmocka_unit_test_setup_teardown(only_large_prompt_regions_are_registered_in_the_background,
                                        create_arena, destroy_arena),
        cmocka_unit_test_teardown(steps_that_free_gibibytes_register_them_once, destroy_arena),
        cmocka_unit_test_teardown(regions_that_go_unused_are_given_back, destroy_arena),
        cmocka_unit_test_teardown(idle_regions_beyond_the_bound_are_given_back, destroy_arena),
        cmocka_unit_test_setup_teardown(an_impossible_size_is_an_error, create_arena, destroy_arena),
        cmocka_unit_test_setup_teardown(threads_with_varied_sizes_never_overlap_and_stay_bounded,
                                        create_arena, destroy_arena),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
