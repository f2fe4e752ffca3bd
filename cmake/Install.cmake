# What `cmake --install` gives: the program, and one shared library that find_package(ratoon) finds. The public
# headers name no other library, so a user's project needs none of ours.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(ratoon_shared SHARED)
# These define the public API. The linker takes from the other layers what they need.
foreach(layer core device image decide bulk chat policy)
  target_sources(ratoon_shared PRIVATE $<TARGET_OBJECTS:ratoon_${layer}>)
endforeach()
target_link_libraries(ratoon_shared PRIVATE ratoon_library)
target_link_options(ratoon_shared PRIVATE LINKER:--no-undefined
                                          LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_compile_features(ratoon_shared INTERFACE cxx_std_20)
# Later versions keep programs compiling, but option structs grow, so each has a name of its own.
set_target_properties(ratoon_shared PROPERTIES OUTPUT_NAME ratoon EXPORT_NAME ratoon LINKER_LANGUAGE CXX
                                               SOVERSION ${PROJECT_VERSION})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/ratoon)
write_basic_package_version_file(ratoon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS ratoon)
install(TARGETS ratoon_shared EXPORT ratoon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ratoon TYPE INCLUDE)
install(EXPORT ratoon NAMESPACE ratoon:: FILE ratoon-config.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/ratoon-config-version.cmake DESTINATION ${package})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/licenses/ratoon)
if(RATOON_SERVER)
  install(DIRECTORY ${RATOON_XGRAMMAR_LICENSES} DESTINATION ${CMAKE_INSTALL_DATADIR}/licenses/ratoon OPTIONAL)
endif()
