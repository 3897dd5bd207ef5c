target_sources(dtf PRIVATE blocking.c coarse_clock.c expectations.c file.c local.c plugin_requests.c publish.c receive.c
                           rendezvous.c send.c status_reply.c string_tensor.c sweep.c tensor.c)
