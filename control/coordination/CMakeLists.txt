target_sources(dtf PRIVATE barrier.c connect.c devices.c heartbeat.c held.c lookup.c member.c part.c question.c requests.c roster.c
                           service.c session.c store.c topology.c)
