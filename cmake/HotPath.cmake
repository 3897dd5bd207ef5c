# dtf_optimise_together(TARGET SOURCES...) marks the sources that every small tensor passes through, so that the
# compiler inlines across them. The rest stay out, which keeps the link short. docs/performance.md has what it gains.
function(dtf_optimise_together target)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT DTF_SANITIZE)
    set(options "$<$<CONFIG:Release,RelWithDebInfo>:-flto;-O3;-fno-plt>")
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
    # The option belongs to the link that takes the objects in, and to none after it.
    get_target_property(type ${target} TYPE)
    if(type STREQUAL SHARED_LIBRARY)
      target_link_options(${target} PRIVATE -flto-partition=one)
    else()
      target_link_options(${target} PUBLIC -flto-partition=one)
    endif()
  endif()
endfunction()
