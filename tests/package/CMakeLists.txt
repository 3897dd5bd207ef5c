set(pytest ${DTF_PYTHON} -B -m pytest -q)
foreach(suite import install other_tensorflow prerequisites pure_python)
  dtf_add_test(package_${suite} package ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
endforeach()
# It compiles libdtf and the adapter once, and takes the other builds from a cache.
set_tests_properties(package_install PROPERTIES TIMEOUT 1200 COST 100)
set_tests_properties(package_install package_other_tensorflow PROPERTIES SKIP_REGULAR_EXPRESSION "${pytest_skipped}")
