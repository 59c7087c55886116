# One program for each file.
file(GLOB files CONFIGURE_DEPENDS *.c)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  add_executable(bench_${name} ${file})
  set_target_properties(bench_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bench_${name} PRIVATE eadem_static)
endforeach()
