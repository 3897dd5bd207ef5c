target_sources(dtf PRIVATE receiver.c sender.c)
