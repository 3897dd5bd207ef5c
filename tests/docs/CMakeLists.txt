# docs/contributing.md has the convention by which these run the manual's examples.
set(pytest ${DTF_PYTHON} -B -m pytest -q)

# The examples are compiled as a reader would, so they can't load a library that needs a sanitizer's runtime.
if(NOT DTF_ADAPTER_ONLY AND NOT DTF_SANITIZE)
  dtf_add_test(docs native ${pytest} ${CMAKE_CURRENT_SOURCE_DIR} -k "not with_tensorflow")
endif()
if(DTF_TENSORFLOW_PYTHON)
  dtf_add_test(docs_tensorflow tensorflow ${pytest} ${CMAKE_CURRENT_SOURCE_DIR} -k with_tensorflow)
  set_property(TEST docs_tensorflow APPEND PROPERTY ENVIRONMENT DTF_C_BUILD=${DTF_C_BUILD})
endif()
