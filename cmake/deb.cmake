# The target "package" makes a Debian package in the build directory.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_IGNORE_FILES "/build/" "/\\.git/")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/deb-finish.cmake)

set(CPACK_PACKAGE_CONTACT "symcache maintainers" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "names user stacks after their process has exited")
set(CPACK_PACKAGE_DESCRIPTION
    "symcache makes unchanged bpftrace and bcc tools name user-space stacks after
the process has exited or its files are gone. This package holds the command,
the plugin that it preloads, and libsymcache with its development files.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# libdebuginfod is loaded only when DEBUGINFOD_URLS is set.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "bpftrace | bpfcc-tools, libdebuginfod1")
# For packages that link against ours. CPack could write it, but would warn of the plugin's name.
file(WRITE ${PROJECT_BINARY_DIR}/packaging/shlibs "libsymcache 0 symcache (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/packaging/shlibs
    ${PROJECT_SOURCE_DIR}/packaging/postrm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
