add_library(coordination_crew STATIC crew.c)
target_link_libraries(coordination_crew PUBLIC control_fixture)

dtf_add_c_test(members native SOURCES members.c LIBRARIES coordination_crew)
dtf_add_c_test(coordinator native SOURCES coordinator.c ${PROJECT_SOURCE_DIR}/control/coordination/store.c
               LIBRARIES coordination_crew control_unary dtf_proto)

# Over a plugin, only the tests that move tensors run.
dtf_add_c_test(member_loss native SOURCES loss.c LIBRARIES coordination_crew)
dtf_add_test(member_loss_shm native test_member_loss shm)
dtf_repeat_over_rdma(member_loss)
