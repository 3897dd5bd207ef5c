foreach(unit message prometheus)
  dtf_add_c_test(cli_${unit} native SOURCES ${unit}_test.c LIBRARIES dtf_cli_core)
endforeach()

add_executable(stuck_node stuck_node.c)
target_link_libraries(stuck_node PRIVATE dtf)
set_target_properties(stuck_node PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# The sanitizers' runtime isn't loaded yet when these are.
foreach(preloaded file_steps wrong_byte)
  add_library(${preloaded} MODULE ${preloaded}.c)
  target_compile_options(${preloaded} PRIVATE -fno-sanitize=all)
  target_link_options(${preloaded} PRIVATE -fno-sanitize=all)
  set_target_properties(${preloaded} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()
target_link_libraries(wrong_byte PRIVATE dtf::headers ${CMAKE_DL_LIBS})

set(pytest ${DTF_PYTHON} -m pytest -q)
foreach(suite auto credentials copy doctor interruptions versions watching)
  dtf_add_test(cli_${suite} native ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
endforeach()
foreach(suite usage check bad_input default_token mirror left_out links attributes extras commit relay)
  dtf_add_test_except_under(thread cli_${suite} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
endforeach()
foreach(suite demo_parts promtool)
  dtf_add_test_except_under("address|thread" cli_${suite} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
endforeach()

# The sanitizers need address space and descriptors of their own.
if(NOT DTF_SANITIZE)
  dtf_add_test(cli_limits native ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_limits.py)
endif()

set(with_devices ${CMAKE_CURRENT_SOURCE_DIR}/skip-without-devices ${pytest})
dtf_add_test(cli_rdma rdma ${with_devices} ${CMAKE_CURRENT_SOURCE_DIR}/test_rdma.py)
dtf_add_test(cli_soft_roce guest ${with_devices} ${CMAKE_CURRENT_SOURCE_DIR}/test_soft_roce.py)
dtf_add_test(cli_auto_soft_roce guest ${with_devices} ${CMAKE_CURRENT_SOURCE_DIR}/test_auto_soft_roce.py)
dtf_add_test(cli_doctor_soft_roce guest ${with_devices} ${CMAKE_CURRENT_SOURCE_DIR}/test_doctor_soft_roce.py)
dtf_add_test(cli_check_soft_roce guest ${with_devices} ${CMAKE_CURRENT_SOURCE_DIR}/test_check_soft_roce.py)

# The larger checkpoint takes minutes under emulation.
if(NOT DTF_FULL_TESTS)
  set(checkpoints -k resnet)
endif()
dtf_add_test(demo_models models ${pytest} -s ${CMAKE_CURRENT_SOURCE_DIR}/test_demo_models.py ${checkpoints})
dtf_add_test(hub_update models ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_hub_update.py)
set_tests_properties(demo_models PROPERTIES TIMEOUT 1200 RUN_SERIAL ON)
