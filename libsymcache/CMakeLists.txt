pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET
                  libelf libdw libbpf liblzma libzstd libdeflate libxxhash zlib)
find_library(IBERTY_LIBRARY iberty REQUIRED)

file(GLOB library_sources CONFIGURE_DEPENDS *.c base/*.c object/*.c store/*.c process/*.c
     recording/*.c)
list(FILTER library_sources EXCLUDE REGEX "\\.bpf\\.c$")
add_library(symcache_objects OBJECT ${library_sources})
set_target_properties(symcache_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_compile_definitions(symcache_objects PRIVATE SYMCACHE_VERSION="${PROJECT_VERSION}")
target_include_directories(symcache_objects PUBLIC . include)
target_link_libraries(symcache_objects PUBLIC
                      PkgConfig::DEPENDENCIES ${IBERTY_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})

# The command, the tests and the benchmarks may call what the library does not export.
add_library(symcache_internal STATIC)
target_link_libraries(symcache_internal PUBLIC symcache_objects)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c report/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
add_library(symcache_commands STATIC ${cli_sources})
target_link_libraries(symcache_commands PUBLIC symcache_internal)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(symcache_commands PRIVATE INSTALLED_LIBRARY_DIRECTORY="${bin_to_lib}")
target_include_directories(symcache_commands PRIVATE ${PROJECT_SOURCE_DIR}/bpftrace-integration/plugin)

include(${PROJECT_SOURCE_DIR}/cmake/bpf.cmake)
add_bpf_skeleton(symcache_objects process/pidns.bpf.c)
include(unwind/unwind.cmake)
include(report/report.cmake)

add_executable(symcache_command cli/main.c)
target_link_libraries(symcache_command symcache_commands)
set_target_properties(symcache_command PROPERTIES OUTPUT_NAME symcache)

# nodelete: the shared session's threads run this code until the process ends.
add_library(symcache SHARED)
target_link_libraries(symcache PRIVATE symcache_objects)
target_include_directories(symcache INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_options(symcache PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libsymcache.map
                    -Wl,-z,nodelete)
set_target_properties(symcache PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libsymcache.map)

configure_file(${PROJECT_SOURCE_DIR}/cmake/symcache-uninstalled.pc.in
               ${PROJECT_BINARY_DIR}/lib/pkgconfig/symcache.pc @ONLY)
