# dtf_optimise_together(TARGET SOURCES...) marks the sources that every small tensor passes through, so that the
# compiler inlines across them. The rest stay out, which keeps the link short. docs/cost.md has what it gains.
function(dtf_optimise_together target)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT DTF_SANITIZE)
    set(options "$<$<CONFIG:Release,RelWithDebInfo>:-flto;-O3;-fno-plt>")
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
    target_link_options(${target} PUBLIC $<BUILD_INTERFACE:-flto-partition=one>)
  endif()
endfunction()
