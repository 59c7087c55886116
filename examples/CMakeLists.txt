# A template for programs that use Eadem. Against an installed copy:
#     cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(eadem_examples LANGUAGES C)

if(NOT TARGET eadem::eadem) # Eadem's own build has it already
  find_package(eadem 1 REQUIRED)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE eadem::eadem)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE eadem::eadem)

# foreign_loop links the head and nothing else, so it stops building if the head ever needs more.
add_executable(foreign_loop foreign_loop.c)
target_link_libraries(foreign_loop PRIVATE eadem::head)
