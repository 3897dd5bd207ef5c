target_sources(dtf PRIVATE cause.c device.c request_ids.c service.c sessions.c steps.c unary.c)
