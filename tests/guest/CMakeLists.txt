dtf_add_test(guest_kernel_is_settled guest ${CMAKE_CURRENT_SOURCE_DIR}/kernel-is-settled ${DTF_PYTHON})
set_tests_properties(guest_kernel_is_settled PROPERTIES COST 2) # Before any other test that runs there.
