dtf_add_test(guest_kernel_is_settled guest ${CMAKE_CURRENT_SOURCE_DIR}/kernel-is-settled ${DTF_PYTHON})
