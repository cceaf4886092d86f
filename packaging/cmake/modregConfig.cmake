# find_package(modreg). Every path here is relative to this file, so the prefix may be moved.
#
#   modreg::module                     modreg.h, for a module's sources
#   modreg::host                       the library and headers for a host
#   modreg::board                      the stock board, as built for the prefix's target
#   modreg_add_addon(NAME SOURCE...)   a target that builds NAME.so

get_filename_component(modreg_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET modreg::host)
  add_library(modreg::module INTERFACE IMPORTED)
  set_target_properties(modreg::module PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${modreg_PREFIX}/include")

  add_library(modreg::host STATIC IMPORTED)
  set_target_properties(modreg::host PROPERTIES
    IMPORTED_LOCATION "${modreg_PREFIX}/lib/libmodreg.a"
    INTERFACE_LINK_LIBRARIES "modreg::module;dl;rt;pthread"
    INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")

  add_executable(modreg::board IMPORTED)
  set_target_properties(modreg::board PROPERTIES IMPORTED_LOCATION "${modreg_PREFIX}/bin/board")
endif()

function(modreg_add_addon name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE modreg::module)
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  # A unique symbol would keep the old code running after a reload.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
  target_link_options(${name} PRIVATE "LINKER:-z,defs" "LINKER:--build-id")
endfunction()
