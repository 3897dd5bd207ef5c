target_sources(dtf PRIVATE device.c receives.c)
