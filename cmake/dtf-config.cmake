# find_package(dtf) defines dtf::dtf, the library, and dtf::headers, which is all that a plugin needs.

# Where /lib is a link to /usr/lib, the headers are beside the latter only.
get_filename_component(_dtf_targets "${CMAKE_CURRENT_LIST_DIR}/dtf-targets.cmake" REALPATH)
include("${_dtf_targets}")
unset(_dtf_targets)
