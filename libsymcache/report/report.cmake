# The flame graph's script is compiled in, as a list of bytes.
set(script ${CMAKE_CURRENT_LIST_DIR}/flamegraph.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(READ ${script} script_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," script_bytes "${script_bytes}")
file(CONFIGURE OUTPUT report/flamegraph.js.inc CONTENT "${script_bytes}\n")
target_include_directories(symcache_commands PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/report)
