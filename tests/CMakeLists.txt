find_package(GTest REQUIRED)
add_custom_target(unit_tests)

# tests/LAYER/*.cpp becomes the program LAYER_test; tests/LAYER/probe/NAME.cpp becomes NAME, a small
# program through which the Python tests compare that layer with an outside reference.
foreach(layer core device checkpoint text image cache engine decide table evaluate chat policy grammar assistant http server)
  if(NOT TARGET ratoon_${layer})
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_include_directories(${layer}_test PRIVATE .)
    target_link_libraries(${layer}_test PRIVATE ratoon_${layer} GTest::gmock GTest::gtest_main)
    # Optimising assertion macros costs more time than it saves.
    target_compile_options(${layer}_test PRIVATE -O0 -Wno-dangling-else)
    ratoon_unite(${layer}_test)
    add_dependencies(unit_tests ${layer}_test)
    add_test(NAME ${layer} COMMAND ${layer}_test --gtest_brief=1)
  endif()
  file(GLOB probes CONFIGURE_DEPENDS ${layer}/probe/*.cpp)
  foreach(probe IN LISTS probes)
    cmake_path(GET probe STEM name)
    add_executable(${name} ${probe})
    target_link_libraries(${name} PRIVATE ratoon_${layer})
  endforeach()
endforeach()

# The kernels again, on each smaller instruction set. They have one source, so a sanitizer reads only one.
if(NOT RATOON_SANITIZE)
  foreach(limit avx2 portable)
    add_test(NAME device_${limit} COMMAND device_test --gtest_brief=1 --gtest_filter=*cpu*)
    set_tests_properties(device_${limit} PROPERTIES ENVIRONMENT RATOON_CPU=${limit})
  endforeach()
endif()
# These differ from the others only in their int8 products.
foreach(limit avx512 avx2-vnni)
  add_test(NAME device_${limit} COMMAND device_test --gtest_brief=1 --gtest_filter=CpuProducts.*:Formats.*cpu_float32)
  set_tests_properties(device_${limit} PROPERTIES ENVIRONMENT RATOON_CPU=${limit})
endforeach()

# A GPU's tests again, on the kernels that serve every GPU.
foreach(layer device engine decide chat)
  add_test(NAME ${layer}_portable_gpu COMMAND ${layer}_test --gtest_brief=1 --gtest_filter=*cuda_*16)
  set_tests_properties(${layer}_portable_gpu PROPERTIES ENVIRONMENT RATOON_GPU=portable)
endforeach()

if(RATOON_FUZZ)
  add_subdirectory(fuzz)
endif()
