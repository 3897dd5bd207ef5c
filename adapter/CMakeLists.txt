find_package(TensorFlow 2.19 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
add_library(dtf_tensorflow MODULE ${sources})
target_link_libraries(dtf_tensorflow PRIVATE dtf_host TensorFlow::TensorFlow)
set_target_properties(dtf_tensorflow PROPERTIES CXX_VISIBILITY_PRESET hidden)
# TensorFlow's headers take most of the compiler's time, so they are read once, and get only line tables.
set_target_properties(dtf_tensorflow PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(dtf_tensorflow PRIVATE $<$<CONFIG:RelWithDebInfo>:-g1>)
# What the newest TensorFlow deprecates has no replacement in the oldest.
target_compile_options(dtf_tensorflow PRIVATE -Wno-deprecated-declarations)
# Hidden visibility alone leaves the standard library's templates exported.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
target_link_options(dtf_tensorflow PRIVATE LINKER:--version-script=${exports})
set_property(TARGET dtf_tensorflow APPEND PROPERTY LINK_DEPENDS ${exports})
# TensorFlow keeps pointers to the adapter's factories for good.
target_link_options(dtf_tensorflow PRIVATE LINKER:-z,nodelete)
# With no search path, the adapter can bind only to the libraries that Python has loaded. A conda environment
# has two copies of libtensorflow_framework, and loading the other as well aborts the process.
set_target_properties(dtf_tensorflow PROPERTIES SKIP_BUILD_RPATH ON)
# A package manager may install another TensorFlow with older time stamps. This recompiles all the same.
string(SHA1 tensorflow_digest "${TensorFlow_IDENTITY}")
target_compile_definitions(dtf_tensorflow PRIVATE DTF_TENSORFLOW_DIGEST=${tensorflow_digest})

set(package ${PROJECT_BINARY_DIR}/python/dtf)
set_target_properties(dtf_tensorflow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(dtf_tensorflow dtf_rdma dtf_shm)

# The record follows the link, so that it never describes an adapter that has yet to be built.
set(record ${CMAKE_CURRENT_BINARY_DIR}/built_for.json)
file(CONFIGURE OUTPUT ${record} CONTENT "@TensorFlow_IDENTITY@\n" @ONLY)
add_custom_command(TARGET dtf_tensorflow POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy ${record} ${package} VERBATIM)
if(SKBUILD)
  install(TARGETS dtf_tensorflow LIBRARY DESTINATION dtf COMPONENT wheel)
  install(FILES ${record} DESTINATION dtf COMPONENT wheel)
endif()
