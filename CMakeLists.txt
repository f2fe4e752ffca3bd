cmake_minimum_required(VERSION 3.24)
if(SKBUILD)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/scripts/prepare-for-pip OUTPUT_VARIABLE nvcc
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(ENV{CUDACXX} ${nvcc})
endif()
project(ratoon VERSION 0.1.0 LANGUAGES CXX)

option(RATOON_CUDA "Build the CUDA device when nvcc is found" ON)
option(RATOON_SERVER "Build `ratoon serve` when its libraries are found" ${PROJECT_IS_TOP_LEVEL})
option(RATOON_PYTHON "Build the Python module, for an interpreter that has nanobind" OFF)
option(RATOON_TESTS "Build the test programs" ${PROJECT_IS_TOP_LEVEL})
option(RATOON_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(RATOON_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Compilers.cmake)
include(cmake/Layers.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

if(RATOON_SERVER)
  include(cmake/Server.cmake)
endif()
if(RATOON_SERVER)
  set(server_layers grammar assistant http server)
else()
  set(server_layers "")
endif()

# In dependency order: a layer may use only those before it.
foreach(layer core device checkpoint text image cache models engine pretrained decide table evaluate bulk chat policy
              ${server_layers} cli)
  add_subdirectory(src/${layer})
endforeach()

add_library(ratoon_library INTERFACE)
target_link_libraries(ratoon_library INTERFACE ratoon_bulk ratoon_chat ratoon_policy)
target_compile_features(ratoon_library INTERFACE cxx_std_20)
add_library(ratoon::ratoon ALIAS ratoon_library)

if(RATOON_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD AND NOT RATOON_SANITIZE)
  include(cmake/Install.cmake)
endif()

if(RATOON_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
