# What find_package(eadem) reads. It gives eadem::eadem, the shared library, and eadem::head, the static head.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

# Found through the link from /lib to /usr/lib, the targets would look for their headers in /include.
get_filename_component(eadem_real_dir "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
include("${eadem_real_dir}/eadem-targets.cmake")
unset(eadem_real_dir)
