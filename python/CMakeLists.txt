find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The module also holds the program, so that a wheel has one copy of the kernels.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS PROTECT_STACK ${sources})
ratoon_unite(_native)
target_link_libraries(_native PRIVATE ratoon_cli)
# PyTorch, in the same process, has its own CUDA runtime and its own XGrammar.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION ratoon)
  if(RATOON_SERVER)
    install(DIRECTORY ${RATOON_XGRAMMAR_LICENSES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses OPTIONAL)
  endif()
  return()
endif()

# With BUILD/python on its path, Python imports the sources in place.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ratoon)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ratoon ratoon/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ratoon/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
