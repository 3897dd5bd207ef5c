# Finds gRPC's C core under CMAKE_PREFIX_PATH, beside a folder in PKG_CONFIG_PATH, or in the system's folders.
#
#   GrpcCore_INCLUDE_DIR
#   GrpcCore_LIBRARIES
#
# It doesn't ask pkg-config, which walks every path through Abseil's packages: minutes, with a recent gRPC.

string(REPLACE ":" ";" hints "$ENV{PKG_CONFIG_PATH}")
list(TRANSFORM hints APPEND /..)
find_library(GrpcCore_GRPC_LIBRARY grpc HINTS ${hints})
get_filename_component(folder "${GrpcCore_GRPC_LIBRARY}" DIRECTORY)
find_library(GrpcCore_GPR_LIBRARY gpr HINTS ${folder})
find_path(GrpcCore_INCLUDE_DIR grpc/grpc.h HINTS ${folder}/../include ${folder}/../../include)
set(GrpcCore_LIBRARIES ${GrpcCore_GRPC_LIBRARY} ${GrpcCore_GPR_LIBRARY})

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(GrpcCore REQUIRED_VARS GrpcCore_GRPC_LIBRARY GrpcCore_GPR_LIBRARY
                                                         GrpcCore_INCLUDE_DIR)
