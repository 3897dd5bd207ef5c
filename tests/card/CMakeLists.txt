pkg_check_modules(RDMA REQUIRED IMPORTED_TARGET libibverbs librdmacm)
add_library(card SHARED card.c)
target_include_directories(card PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(card PRIVATE dtf_headers PkgConfig::RDMA Threads::Threads ${CMAKE_DL_LIBS})
# It reaches most of their functions by dlvsym.
target_link_options(card PRIVATE LINKER:--no-as-needed)
set_target_properties(card PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(profile connectx tenant basic)
  dtf_add_test(card_${profile} guest env LD_PRELOAD=$<TARGET_FILE:card> DTF_TEST_CARD=${profile}
               $<TARGET_FILE:dtf-conformance> $<TARGET_FILE:dtf_rdma>)
endforeach()

add_plugin_program(test_card_costs costs.c)
target_link_libraries(test_card_costs PRIVATE card dtf_verbs)
dtf_add_test(card_costs guest test_card_costs $<TARGET_FILE:dtf_rdma>)
