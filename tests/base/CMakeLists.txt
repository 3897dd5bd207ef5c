foreach(name available bytes deadlines error suggest)
  dtf_add_c_test(base_${name} native SOURCES ${name}.c)
endforeach()
