# Tables are made on any architecture, as a recording may come from another. The walker is BPF
# for x86-64, and its build reads nothing of the running kernel.
target_sources(symcache_objects PRIVATE unwind/table.c unwind/encode.c unwind/rows.c
               unwind/cfi_x86_64.c unwind/code_x86_64.c unwind/go_x86_64.c unwind/replay.c
               unwind/splice.c unwind/arena.c unwind/received.c unwind/handout.c unwind/tool.c)

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" SYMCACHE_HAS_WALKER)
if(NOT SYMCACHE_HAS_WALKER)
  set_source_files_properties(unwinding.c PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(symcache_objects PRIVATE unwind/unsupported.c)
  return()
endif()

file(GLOB walker_headers CONFIGURE_DEPENDS unwind/*.h)
set(walker_object ${CMAKE_CURRENT_BINARY_DIR}/walker.bpf.o)
list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system_includes)
list(TRANSFORM DEPENDENCIES_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE dependency_includes)
add_custom_command(
  OUTPUT ${walker_object}
  COMMAND ${BPF_CLANG} -target bpfel -mcpu=v3 -O2 -g -ffreestanding -Wall -Wextra -Werror
          -fdebug-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=. -I. ${dependency_includes}
          ${system_includes} -c unwind/walker.bpf.c -o ${walker_object}.full
  COMMAND ${BPFTOOL} gen object ${walker_object} ${walker_object}.full # drops the DWARF
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS unwind/walker.bpf.c ${walker_headers}
  VERBATIM)

target_sources(symcache_objects PRIVATE unwind/walker.c unwind/load.c unwind/supply.c
               unwind/service.c)
set_source_files_properties(unwind/walker.c PROPERTIES OBJECT_DEPENDS ${walker_object}
                            COMPILE_DEFINITIONS WALKER_OBJECT="${walker_object}")
