# Both hosts link this, so it uses nothing but libc and base/.
add_library(dtf_loader STATIC tensor_wire.c)
target_link_libraries(dtf_loader PUBLIC dtf_base PRIVATE ${CMAKE_DL_LIBS})
