add_library(coordination_crew STATIC crew.c)
target_link_libraries(coordination_crew PUBLIC control_fixture)

dtf_add_c_test(members native SOURCES members.c LIBRARIES coordination_crew)
