# Gives each instruction set's files their flags, and drops those of other processors from head_sources.
set(instruction_sets avx2 avxvnni avx512 avx512vnni neon i8mm)
foreach(isa ${instruction_sets})
  file(GLOB ${isa}_sources CONFIGURE_DEPENDS src/kernels/${isa}/*.c)
endforeach()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  if(EADEM_SIMDE)
    find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h REQUIRED)
    add_compile_definitions(EAD_SIMDE)
    set(avx512_flags ${avx2_flags} -Wno-psabi -idirafter ${SIMDE_INCLUDE_DIR}
                     -include ${PROJECT_SOURCE_DIR}/tests/support/simde_avx512.h)
    set(avx512vnni_flags ${avx512_flags})
    set(avxvnni_flags ${avx512_flags})
  else()
    set(avxvnni_flags ${avx2_flags} -mavxvnni)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  if(CMAKE_C_COMPILER_ID STREQUAL GNU) # or it hoists loads until tiles spill, and copies sums between registers
    set(tile_flags -fno-schedule-insns -fno-tree-coalesce-vars)
  endif()
  set(neon_flags -march=armv8.2-a+dotprod ${tile_flags})
  set(i8mm_flags -march=armv8.2-a+dotprod+i8mm ${tile_flags})
  add_compile_options(-fsigned-char) # as on x86, so that no handling of text can differ
endif()

foreach(isa ${instruction_sets})
  if(${isa}_flags)
    if(NOT CMAKE_BUILD_TYPE) # tracking variables through unrolled tiles takes as long as compiling them
      list(APPEND ${isa}_flags -g1)
    endif()
    set_source_files_properties(${${isa}_sources} PROPERTIES COMPILE_OPTIONS "${${isa}_flags}")
  else()
    list(REMOVE_ITEM head_sources ${${isa}_sources})
  endif()
endforeach()
