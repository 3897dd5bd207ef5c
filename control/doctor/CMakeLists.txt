target_sources(dtf PRIVATE diagnose.c examination.c peer.c trial.c)
