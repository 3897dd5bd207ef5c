if(NOT DTF_SANITIZE)
  dtf_add_test(layers native ${DTF_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
endif()
