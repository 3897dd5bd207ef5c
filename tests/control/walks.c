/* What a sweep walks: after a crowd has left a pool or a table, only what remains. */
#include "tests/test.h"

#include "base/pool.h"
#include "base/table.h"

#define CROWD 20000
#define STAYS_EVERY 5000

static void a_pool_walks_only_the_items_in_use(void **state)
{
    (void)state;
    struct pool pool = {0};
    for (unsigned i = 0; i < CROWD; i++)
        assert_non_null(pool_take(&pool, sizeof(struct pooled), 0));
    for (unsigned i = 0; i < CROWD; i++)
        if (i % STAYS_EVERY != 0)
            pool_return(&pool, pool.items[i]);
    unsigned steps = 0;
    for (struct pooled *item = pool_first(&pool); item; item = pool_next(item), steps++)
        assert_int_equal(item->index % STAYS_EVERY, 0);
    assert_int_equal(steps, CROWD / STAYS_EVERY);
    struct pooled *reused = pool_take(&pool, sizeof(struct pooled), 0);
    assert_ptr_equal(pool_first(&pool), reused);
    assert_int_equal(pool.count, CROWD);
    pool_free(&pool);
}

static void a_trimmed_table_is_small_and_keeps_its_order(void **state)
{
    (void)state;
    static struct table_entry links[CROWD];
    struct table table;
    table_init(&table);
    for (unsigned i = 0; i < CROWD; i++) {
        links[i].hash = hash_word(0, i % STAYS_EVERY);
        table_append(&table, &links[i]);
    }
    for (unsigned i = 0; i < CROWD; i++)
        if (i % STAYS_EVERY != 0)
            table_remove(&table, &links[i]);
    table_trim(&table);
    assert_in_range(table.mask, 1, CROWD / 16);
    struct table_entry *link = table_first(&table, links[0].hash);
    for (unsigned i = 0; i < CROWD; i += STAYS_EVERY, link = table_next(&table, link))
        assert_ptr_equal(link, &links[i]);
    assert_null(link);
    table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_pool_walks_only_the_items_in_use),
                                       cmocka_unit_test(a_trimmed_table_is_small_and_keeps_its_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
