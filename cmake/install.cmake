# No installed file names the prefix, so it can be chosen at install time and moved afterwards.
include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/static.cmake)

install(TARGETS symcache_command)
install(TARGETS symcache_plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/symcache)
install(TARGETS symcache symcache_static EXPORT symcache
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES libsymcache/include/symcache.h TYPE INCLUDE)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/symcache)
install(EXPORT symcache NAMESPACE symcache:: FILE symcacheConfig.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(packaging/symcacheConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/packaging/symcacheConfigVersion.cmake
        DESTINATION ${package_directory})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN DEPENDENCIES_STATIC_LDFLAGS " " static_flags)
configure_file(packaging/symcache.pc.in packaging/symcache.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packaging/symcache.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

configure_file(packaging/symcache.1.in packaging/symcache.1 @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packaging/symcache.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/completion.bash RENAME symcache
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs examples TYPE DOC)

include(${CMAKE_CURRENT_LIST_DIR}/deb.cmake)
