# What libdtf doesn't export is compiled again.
set(checkpoint ${PROJECT_SOURCE_DIR}/control/checkpoint)
add_library(checkpoint_formats STATIC ${checkpoint}/layout.c ${checkpoint}/left_out.c ${checkpoint}/safetensors.c
            ${checkpoint}/tree.c ${PROJECT_SOURCE_DIR}/control/rpc/default_token.c
            ${PROJECT_SOURCE_DIR}/control/transfer/tensor.c ${PROJECT_SOURCE_DIR}/control/transfer/string_tensor.c)
target_link_libraries(checkpoint_formats PUBLIC dtf_host PkgConfig::JANSSON)

dtf_add_c_test(model_safetensors native SOURCES safetensors.c LIBRARIES checkpoint_formats)
dtf_add_c_test(model_manifest native SOURCES manifest.c LIBRARIES checkpoint_formats)
dtf_add_c_test(model_window native SOURCES window.c ${PROJECT_SOURCE_DIR}/control/models/window.c)
dtf_add_c_test(model_lattice native SOURCES lattice.c LIBRARIES dtf_host)
dtf_add_c_test(model_hashes native SOURCES hashes.c LIBRARIES dtf_host)

# Over gRPC, and over the plugin that the argument names.
foreach(suite models shards relays)
  dtf_add_c_test(${suite} native SOURCES ${suite}.c LIBRARIES control_fixture)
  dtf_add_test(${suite}_shm native test_${suite} shm)
  dtf_add_test(${suite}_rdma rdma test_${suite} rdma)
endforeach()
