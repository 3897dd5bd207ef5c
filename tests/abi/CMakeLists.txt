# It sees the frozen header, and no other.
add_library(frozen_plugin MODULE frozen_plugin.c)
target_include_directories(frozen_plugin PRIVATE frozen)
target_link_libraries(frozen_plugin PRIVATE Threads::Threads)
set_target_properties(frozen_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(test_frozen_plugin ../install/consumer.c)
target_link_libraries(test_frozen_plugin PRIVATE dtf)
set_target_properties(test_frozen_plugin PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(test_frozen_plugin frozen_plugin)
dtf_add_test(abi_frozen_plugin native test_frozen_plugin $<TARGET_FILE:frozen_plugin>)

dtf_add_test(abi_baseline install ${DTF_PYTHON} -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_baseline.py)
set_tests_properties(abi_baseline PROPERTIES SKIP_REGULAR_EXPRESSION "${pytest_skipped}")
