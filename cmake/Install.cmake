include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/schuss)
install(TARGETS schuss EXPORT schussTargets)
install(DIRECTORY include/schuss TYPE INCLUDE)
install(EXPORT schussTargets NAMESPACE schuss:: DESTINATION ${package_dir})
write_basic_package_version_file(schussConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/schussConfig.cmake ${PROJECT_BINARY_DIR}/schussConfigVersion.cmake
        DESTINATION ${package_dir})
