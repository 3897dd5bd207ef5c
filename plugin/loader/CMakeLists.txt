# Both hosts link this, so it uses nothing but libc and base/.
add_library(dtf_loader STATIC accept.c dial.c fetches.c handshake.c library.c lifelines.c log.c pending.c probe.c
            rails.c registrations.c router.c routes.c sessions.c silence.c stats.c tensor_wire.c totals.c transports.c)
target_link_libraries(dtf_loader PUBLIC dtf_base PRIVATE ${CMAKE_DL_LIBS})
