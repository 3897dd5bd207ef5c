# Both hosts link this, so it uses nothing but libc and base/.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(dtf_host STATIC ${sources})
target_link_libraries(dtf_host PUBLIC dtf_base PRIVATE ${CMAKE_DL_LIBS})
# GCC unrolls XXH3's loop only at this level, which nearly doubles its speed.
set_source_files_properties(model/digest.c PROPERTIES COMPILE_OPTIONS -O3)
