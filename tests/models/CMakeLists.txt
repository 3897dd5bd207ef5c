# What libdtf doesn't export is compiled again.
set(checkpoint ${PROJECT_SOURCE_DIR}/control/checkpoint)
add_library(checkpoint_formats STATIC ${checkpoint}/layout.c ${checkpoint}/left_out.c ${checkpoint}/safetensors.c
            ${checkpoint}/tree.c ${PROJECT_SOURCE_DIR}/control/rpc/default_token.c
            ${PROJECT_SOURCE_DIR}/control/transfer/tensor.c ${PROJECT_SOURCE_DIR}/control/transfer/string_tensor.c)
target_link_libraries(checkpoint_formats PUBLIC dtf_host PkgConfig::JANSSON)

dtf_add_c_test(model_safetensors native SOURCES safetensors.c LIBRARIES checkpoint_formats)
dtf_add_c_test(model_manifest native SOURCES manifest.c LIBRARIES checkpoint_formats)
dtf_add_c_test(model_window native SOURCES window.c ${PROJECT_SOURCE_DIR}/control/models/window.c)
dtf_add_c_test(model_hashes native SOURCES hashes.c LIBRARIES dtf_host)

# Over gRPC, and over the plugin that the argument names.
dtf_add_c_test(models native SOURCES models.c LIBRARIES control_fixture)
dtf_add_test(models_shm native test_models shm)
dtf_add_test(models_rdma rdma test_models rdma)
