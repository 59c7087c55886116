# foreign_loop links the head and nothing else, so it stops building if the head ever needs more.
add_executable(foreign_loop foreign_loop.c)
target_link_libraries(foreign_loop PRIVATE eadem_head)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE eadem_static)

set_target_properties(foreign_loop generate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
