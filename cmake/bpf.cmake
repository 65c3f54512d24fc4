find_program(BPF_CLANG NAMES clang clang-19 clang-14 REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_program(BPFTOOL bpftool PATHS /usr/sbin /sbin REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# Compiles NAME.bpf.c, and lets the target include NAME.skel.h, which declares struct NAME_bpf.
function(add_bpf_skeleton target source)
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(source ${source} ABSOLUTE)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/skeletons)
  file(MAKE_DIRECTORY ${out})
  get_filename_component(directory ${source} DIRECTORY)
  file(GLOB headers ${directory}/*_abi.h)
  add_custom_command(
    OUTPUT ${out}/${name}.skel.h
    COMMAND ${BPF_CLANG} -target bpf -g -O2 -Wall -Werror -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
            -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -c ${source} -o ${out}/${name}.full.o
    # Linking drops the DWARF, and keeps the BTF.
    COMMAND ${BPFTOOL} gen object ${out}/${name}.bpf.o ${out}/${name}.full.o
    COMMAND ${BPFTOOL} gen skeleton ${out}/${name}.bpf.o name ${name}_bpf > ${out}/${name}.skel.h
    DEPENDS ${source} ${headers}
    VERBATIM)
  target_sources(${target} PRIVATE ${out}/${name}.skel.h)
  target_include_directories(${target} SYSTEM PRIVATE ${out})
endfunction()
