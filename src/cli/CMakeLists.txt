find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

if(RATOON_SERVER)
  ratoon_layer(cli USES server bulk)
else()
  ratoon_layer(cli USES bulk policy FOLDERS no_server)
endif()
target_link_libraries(ratoon_cli PRIVATE CLI11::CLI11 ZLIB::ZLIB)
# Flags are parsed once, and optimising CLI11 would double this file's compile time.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0)

# main.cpp is the program's alone.
get_target_property(sources ratoon_cli SOURCES)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
if(NOT RATOON_SERVER)
  list(FILTER sources EXCLUDE REGEX "/cli/serve\\.cpp$")
endif()
set_target_properties(ratoon_cli PROPERTIES SOURCES "${sources}")
add_executable(ratoon main.cpp)
target_link_libraries(ratoon PRIVATE ratoon_cli)
