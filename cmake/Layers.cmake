include(${CMAKE_CURRENT_LIST_DIR}/Unity.cmake)

# ratoon_layer(NAME [USES layer...] [FOLDERS subfolder...])
#
# Builds src/NAME as the library ratoon_NAME. src/ itself is on no include path: each layer exports a folder
# that holds a link to its own sources alone, so including a layer that is not in USES fails to compile.
function(ratoon_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;FOLDERS")
  list(TRANSFORM layer_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${layer_FOLDERS})
  add_library(ratoon_${name} STATIC ${sources})
  ratoon_unite(ratoon_${name})
  if(RATOON_FUZZ AND name IN_LIST RATOON_PARSING_LAYERS)
    target_compile_options(ratoon_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()

  set(exported ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${exported})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${exported}/${name} SYMBOLIC)
  target_include_directories(ratoon_${name} PUBLIC ${exported} ${PROJECT_SOURCE_DIR}/include)

  foreach(used IN LISTS layer_USES)
    if(NOT TARGET ratoon_${used})
      message(FATAL_ERROR "src/${name} may not use src/${used}, which comes after it")
    endif()
    target_link_libraries(ratoon_${name} PUBLIC ratoon_${used})
  endforeach()
endfunction()
