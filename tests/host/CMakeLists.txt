pkg_check_modules(HOST_TEST_JANSSON REQUIRED IMPORTED_TARGET jansson)

# The router is linked into the test programs, so it looks for a plugin's name beside them.
set(fixture_dir ${PROJECT_BINARY_DIR}/tests/bin)

add_library(host_test_fixture STATIC host.c)
target_link_libraries(host_test_fixture PUBLIC dtf_host PkgConfig::HOST_TEST_JANSSON PkgConfig::CMOCKA)
target_compile_definitions(host_test_fixture PUBLIC FIXTURE_DIR="${fixture_dir}")

function(add_fixture_plugin name source definition)
  add_library(fixture_${name} MODULE ${source})
  target_compile_definitions(fixture_${name} PRIVATE ${definition})
  target_link_libraries(fixture_${name} PRIVATE dtf_base)
  set_target_properties(fixture_${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${fixture_dir})
  add_dependencies(host_test_fixture fixture_${name})
endfunction()

add_fixture_plugin(first local_plugin.c TRANSPORT_NAME="first")
add_fixture_plugin(second local_plugin.c TRANSPORT_NAME="second")
add_fixture_plugin(no_plugin wrong_plugin.c ENTRY=something_else)
add_fixture_plugin(other_abi wrong_plugin.c ENTRY=dtf_plugin_v42)
add_fixture_plugin(incomplete wrong_plugin.c ENTRY=dtf_plugin_v1)

foreach(name loading fallback registrations sessions)
  dtf_add_c_test(router_${name} native SOURCES ${name}.c LIBRARIES host_test_fixture)
endforeach()
dtf_add_c_test(tensor_wire native SOURCES tensor_wire.c LIBRARIES dtf_host)
