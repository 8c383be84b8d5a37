# find_package(rollcall) defines the target rollcall::rollcall.
if(NOT TARGET rollcall::rollcall)
  # Uses the real path, because /lib may be a symbolic link to /usr/lib.
  get_filename_component(_rollcall_libdir "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_rollcall_libdir "${_rollcall_libdir}/../.." ABSOLUTE)
  get_filename_component(_rollcall_prefix "${_rollcall_libdir}" DIRECTORY)
  add_library(rollcall::rollcall SHARED IMPORTED)
  set_target_properties(rollcall::rollcall PROPERTIES
    IMPORTED_LOCATION "${_rollcall_libdir}/librollcall.so.0"
    IMPORTED_SONAME librollcall.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_rollcall_prefix}/include")
  unset(_rollcall_libdir)
  unset(_rollcall_prefix)
endif()
