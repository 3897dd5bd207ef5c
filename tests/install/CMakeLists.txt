if(DTF_SANITIZE OR NOT DTF_INSTALL)
  return()
endif()

# The tests of the Python package have the helpers that run a command and copy the source.
set(pytest ${DTF_PYTHON} -B -m pytest -q -o pythonpath=${PROJECT_SOURCE_DIR}/tests/package)
foreach(suite prefix manual deb fetch_content)
  dtf_add_test(install_${suite} install ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
endforeach()
set_tests_properties(install_fetch_content PROPERTIES TIMEOUT 1200 COST 100)
set_property(TEST install_fetch_content APPEND PROPERTY ENVIRONMENT DTF_WERROR=${DTF_WERROR})
set_tests_properties(install_deb install_fetch_content PROPERTIES SKIP_REGULAR_EXPRESSION "${pytest_skipped}")

dtf_add_test(install_clean_root debian ${CMAKE_CURRENT_SOURCE_DIR}/clean-root)
set_tests_properties(install_clean_root PROPERTIES TIMEOUT 1800)
