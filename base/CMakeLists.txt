# Only its header is used.
pkg_check_modules(XXHASH libxxhash>=0.8)
if(NOT XXHASH_FOUND)
  dtf_missing("xxHash 0.8, with its header" libxxhash-dev xxhash-devel)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(dtf_base STATIC ${sources})
target_link_libraries(dtf_base PUBLIC dtf_headers Threads::Threads)
target_include_directories(dtf_base PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(dtf_base SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
