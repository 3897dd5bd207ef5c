/* What the device lets a peer do with the RDMA plugin's registrations, if it knows their keys. */
#include "tests/plugin/rig.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (64 * KIB)
#define FORGED_SIZE 64

static _Atomic(struct ibv_mr *) last_registered;
/* `exposures` counts the registrations that let a peer write any of the SIZE bytes at `watched`. */
static _Atomic uintptr_t watched;
static atomic_uint exposures;

/* The plugin finds this before the one in libibverbs. */
__attribute__((visibility("default"))) struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    struct ibv_mr *(*real)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
    *(void **)&real = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
    exposures += (access & IBV_ACCESS_REMOTE_WRITE) && (uintptr_t)addr < watched + SIZE &&
                 (uintptr_t)addr + length > watched;
    struct ibv_mr *region = real(pd, addr, length, iova, access);
    last_registered = region;
    return region;
}

/* It allows everything, so that only the region can refuse. */
static void connect_to_itself(struct ibv_qp *pair)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .port_num = 1,
                                     .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                                     .path_mtu = IBV_MTU_1024,
                                     .dest_qp_num = pair->qp_num,
                                     .max_dest_rd_atomic = 1,
                                     .max_rd_atomic = 1,
                                     .timeout = 18,
                                     .retry_cnt = 6,
                                     .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1}};
    struct ibv_global_route *route = &attributes.ah_attr.grh;
    do
        assert_int_equal(ibv_query_gid(pair->context, 1, ++route->sgid_index, &route->dgid), 0);
    while (route->dgid.raw[0] != 0 || route->dgid.raw[10] != 0xff);
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    assert_int_equal(ibv_modify_qp(pair, &attributes, mask), 0);
    attributes.qp_state = IBV_QPS_RTR;
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    assert_int_equal(ibv_modify_qp(pair, &attributes, mask), 0);
    attributes.qp_state = IBV_QPS_RTS;
    mask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
           IBV_QP_MAX_QP_RD_ATOMIC;
    assert_int_equal(ibv_modify_qp(pair, &attributes, mask), 0);
}

/* Writes zeros at `offset` in the region, or reads there, from a queue pair of its protection domain. */
static bool is_allowed(const struct ibv_mr *region, enum ibv_wr_opcode opcode, ptrdiff_t offset)
{
    uint8_t bytes[FORGED_SIZE] = {0};
    struct ibv_mr *local = ibv_reg_mr(region->pd, bytes, sizeof bytes, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_cq *queue = ibv_create_cq(region->context, 4, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp *pair = ibv_create_qp(region->pd, &shape);
    assert_non_null(pair);
    connect_to_itself(pair);
    struct ibv_send_wr request = {.sg_list = &(struct ibv_sge){(uintptr_t)bytes, sizeof bytes, local->lkey},
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .wr.rdma = {(uintptr_t)((char *)region->addr + offset), region->rkey}};
    struct ibv_send_wr *refused;
    assert_int_equal(ibv_post_send(pair, &request, &refused), 0);
    struct ibv_wc completion;
    poll_until(ibv_poll_cq(queue, 1, &completion) == 1);
    ibv_destroy_qp(pair);
    ibv_destroy_cq(queue);
    ibv_dereg_mr(local);
    return completion.status == IBV_WC_SUCCESS;
}

/* The mapping is writable, so that nothing but the registration protects it. */
static const struct ibv_mr *register_poison(void **state, dtf_memory_kind kind, dtf_access access)
{
    struct end *end = &pair_create(state, "", NULL)->a;
    dtf_buffer region = {
        .struct_size = sizeof region, .kind = kind, .access = access, .data = end->plain, .size = SIZE};
    if (kind == DTF_MEMORY_FILE) {
        region.fd = end->file = memfd_create("published", MFD_CLOEXEC);
        assert_int_equal(ftruncate(end->file, SIZE), 0);
        assert_ptr_equal(mmap(end->plain, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, end->file, 0),
                         end->plain);
    }
    memset(end->plain, RIG_POISON, SIZE);
    assert_int_equal(ops->register_memory(end->plugin, &region, NULL), DTF_OK);
    const struct ibv_mr *registered = last_registered;
    assert_ptr_equal(registered->addr, end->plain);
    return registered;
}

static void a_region_that_receives_can_be_written_but_not_read_or_overrun(void **state)
{
    const struct ibv_mr *region = register_poison(state, DTF_MEMORY_HOST, DTF_ACCESS_RECEIVE);
    assert_false(is_allowed(region, IBV_WR_RDMA_READ, 0));
    assert_false(is_allowed(region, IBV_WR_RDMA_WRITE, SIZE - 1));
    assert_true(rig_is_poisoned(region->addr, SIZE));
    assert_true(is_allowed(region, IBV_WR_RDMA_WRITE, 0));
    assert_false(rig_is_poisoned(region->addr, SIZE));
}

static void expect_no_access(const struct ibv_mr *region)
{
    assert_false(is_allowed(region, IBV_WR_RDMA_WRITE, 0));
    assert_false(is_allowed(region, IBV_WR_RDMA_READ, 0));
    assert_true(rig_is_poisoned(region->addr, SIZE));
}

static void a_region_that_only_sends_is_out_of_reach(void **state)
{
    expect_no_access(register_poison(state, DTF_MEMORY_HOST, DTF_ACCESS_SEND));
}

static void a_published_file_is_out_of_reach_and_cannot_be_made_to_receive(void **state)
{
    expect_no_access(register_poison(state, DTF_MEMORY_FILE, DTF_ACCESS_SEND));
    struct end *end = &((struct pair *)*state)->a;
    ops->unregister_memory(end->plugin, end->plain);
    dtf_buffer region = {.struct_size = sizeof region,
                         .kind = DTF_MEMORY_FILE,
                         .access = DTF_ACCESS_SEND | DTF_ACCESS_RECEIVE,
                         .fd = end->file,
                         .data = end->plain,
                         .size = SIZE};
    assert_int_equal(ops->register_memory(end->plugin, &region, NULL), DTF_INVALID_ARGUMENT);
}

static void a_region_that_receives_does_not_expose_its_neighbours_in_a_page(void **state)
{
    struct end *end = &pair_create(state, "", NULL)->a;
    memset(end->plain, RIG_POISON, 300);
    assert_int_equal(end_register(end, end->plain, 100, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(end_register(end, end->plain + 200, 100, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(end_register(end, end->plain + 100, 100, DTF_ACCESS_RECEIVE, NULL), DTF_OK);
    const struct ibv_mr *region = last_registered;
    assert_false(is_allowed(region, IBV_WR_RDMA_WRITE, -1));
    assert_false(is_allowed(region, IBV_WR_RDMA_WRITE, 100 - FORGED_SIZE + 1));
    assert_true(rig_is_poisoned(end->plain, 300));
    assert_true(is_allowed(region, IBV_WR_RDMA_WRITE, 100 - FORGED_SIZE));
}

static void no_later_registration_exposes_a_region_that_only_sends(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    uint8_t *send_only = pair->a.plain + MIB + MIB / 2;
    watched = (uintptr_t)send_only;
    exposures = 0;
    assert_int_equal(end_register(&pair->a, send_only, SIZE, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(end_register(&pair->a, send_only, 1, DTF_ACCESS_RECEIVE, NULL), DTF_ALREADY_EXISTS);
    struct fetch fetch = {.order.size = 4 * MIB, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_check(&fetch);
    assert_int_equal(exposures, 0);
    /* The rest was registered in place. */
    assert_in_range(session_counters(&pair->ab).copied_bytes, SIZE, 2 * MIB);
}

static void a_mapping_beyond_the_end_of_its_file_is_refused_with_the_cause(void **state)
{
    struct end *end = &pair_create(state, "", NULL)->a;
    end->file = memfd_create("empty", MFD_CLOEXEC);
    assert_ptr_equal(mmap(end->plain, SIZE, PROT_READ, MAP_SHARED | MAP_FIXED, end->file, 0), end->plain);
    dtf_error error;
    assert_int_equal(end_register(end, end->plain, SIZE, DTF_ACCESS_SEND, &error), DTF_INVALID_ARGUMENT);
    assert_contains(error.message, "register 64 KiB on rxe0: the kernel can't pin these pages");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(a_region_that_receives_can_be_written_but_not_read_or_overrun),
        pair_test(a_region_that_only_sends_is_out_of_reach),
        pair_test(a_region_that_receives_does_not_expose_its_neighbours_in_a_page),
        pair_test(no_later_registration_exposes_a_region_that_only_sends),
        pair_test(a_mapping_beyond_the_end_of_its_file_is_refused_with_the_cause),
        pair_test(a_published_file_is_out_of_reach_and_cannot_be_made_to_receive),
    };
    return rig_begin(argc, argv) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
