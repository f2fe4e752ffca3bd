ratoon_layer(server USES assistant decide http policy FOLDERS dialects groot openpi)
# Systems disagree on the name of msgpack's CMake package, and it is headers alone.
target_include_directories(ratoon_server SYSTEM PRIVATE ${msgpack_headers} ${boost_headers})

# The playground's files become string literals. That is done here and not in the build, since the linters need them too.
file(GLOB files CONFIGURE_DEPENDS playground/*.html playground/*.css playground/*.js playground/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
set(entries "")
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded/playground_files.inc CONTENT "@entries@" @ONLY)
target_include_directories(ratoon_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
