# Defines Kiln::client: the C++ client, its builder, and the Abseil that their headers use.
if(TARGET Kiln::client)
  return()
endif()

get_filename_component(_kiln_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(GLOB _kiln_abseil "${_kiln_root}/lib/libabsl_*")
# The compiler's own runtime may be older than the one that the libraries were linked against.
set(_kiln_runtime "${_kiln_root}/lib/libstdc++.so.6" "${_kiln_root}/lib/libgcc_s.so.1")

add_library(Kiln::client SHARED IMPORTED)
set_target_properties(Kiln::client PROPERTIES
  IMPORTED_LOCATION "${_kiln_root}/lib/libkiln.so"
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_INCLUDE_DIRECTORIES "${_kiln_root}/include"
  INTERFACE_LINK_LIBRARIES "${_kiln_abseil};${_kiln_runtime}")

unset(_kiln_abseil)
unset(_kiln_root)
unset(_kiln_runtime)
