# What `cmake --install` installs. No file names the prefix, so the result can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Relative ways between the folders, some of which a packager may have given as absolute paths.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dtf)

set_target_properties(dtf_headers PROPERTIES EXPORT_NAME headers)
install(TARGETS dtf dtf_headers EXPORT dtf INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/dtf TYPE INCLUDE FILES_MATCHING PATTERN *.h)
# libdtf looks for a plugin's name in its own folder.
install(TARGETS dtf_rdma dtf_shm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
set(binaries dtf dtf_rdma dtf_shm)

if(DTF_COMMANDS)
  install(TARGETS dtf_cli dtf-perf)
  set_property(TARGET dtf_cli dtf-perf APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(FILES ${PROJECT_SOURCE_DIR}/man/dtf.1 ${PROJECT_SOURCE_DIR}/man/dtf-perf.1
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  list(APPEND binaries dtf_cli dtf-perf)
endif()
# A gRPC or rdma-core outside the system's folders is found where the build found it.
set_target_properties(${binaries} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(EXPORT dtf NAMESPACE dtf:: FILE dtf-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(dtf-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/dtf-config.cmake ${PROJECT_BINARY_DIR}/dtf-config-version.cmake
        DESTINATION ${package_dir})

configure_file(${CMAKE_CURRENT_LIST_DIR}/dtf.pc.in dtf.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/dtf.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES ${CMAKE_CURRENT_LIST_DIR}/copyright ${PROJECT_SOURCE_DIR}/LICENSE
        DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/dtf)
