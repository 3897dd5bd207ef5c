# Lays out the package dtf: importable from python/ in the build folder, and installed into a wheel.
set(package ${PROJECT_BINARY_DIR}/python/dtf)
set(plugins dtf_rdma dtf_shm)

set_target_properties(dtf_tensorflow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(dtf_tensorflow ${plugins})

# The record follows the link, so that it never describes an adapter that has yet to be built.
set(record ${CMAKE_CURRENT_BINARY_DIR}/built_for.json)
file(CONFIGURE OUTPUT ${record} CONTENT "@TensorFlow_IDENTITY@\n" @ONLY)
add_custom_command(TARGET dtf_tensorflow POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy ${record} ${package} VERBATIM)

if(SKBUILD)
  install(TARGETS dtf_tensorflow ${plugins} LIBRARY DESTINATION dtf)
  install(FILES ${record} DESTINATION dtf)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/dtf/*.py ${CMAKE_CURRENT_LIST_DIR}/dtf/py.typed)
  foreach(plugin IN LISTS plugins)
    list(APPEND files ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${plugin}.so)
  endforeach()
  foreach(file IN LISTS files)
    get_filename_component(name ${file} NAME)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
