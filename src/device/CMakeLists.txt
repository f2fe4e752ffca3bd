find_package(hwy CONFIG REQUIRED)

ratoon_layer(device USES core FOLDERS cpu)
target_link_libraries(ratoon_device PRIVATE hwy::hwy)
target_compile_options(ratoon_device PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)
# Highway has each of these include itself once for each instruction set.
set_source_files_properties(cpu/activation.cpp cpu/attention_tile.cpp cpu/delta.cpp cpu/float_product.cpp
                            cpu/instruction_set.cpp cpu/int8_product.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(RATOON_SANITIZE)
  # Unoptimised kernels would hold up every test. Instrumented loops cannot be vectorised.
  target_compile_options(ratoon_device PRIVATE -O1 $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)
endif()

if(RATOON_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu cuda/hopper/*.cpp)
  target_sources(ratoon_device PRIVATE ${cuda_sources})
  # CMake 3.31 and later would unite the kernels too, and each file names its own tiles.
  list(FILTER cuda_sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${cuda_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_options(ratoon_device PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)

  # Hopper's own instructions need the target 90a, whose code no later GPU can run.
  file(GLOB hopper_sources CONFIGURE_DEPENDS cuda/hopper/*.cu)
  add_library(ratoon_hopper OBJECT ${hopper_sources})
  set_target_properties(ratoon_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(ratoon_hopper PRIVATE --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a)
  target_include_directories(ratoon_hopper PRIVATE $<TARGET_PROPERTY:ratoon_device,INCLUDE_DIRECTORIES>)
  target_sources(ratoon_device PRIVATE $<TARGET_OBJECTS:ratoon_hopper>)

  target_compile_definitions(ratoon_device PRIVATE RATOON_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  # cuBLASLt is opened on first use, so that the program starts where there is no toolkit.
  target_link_libraries(ratoon_device PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  target_sources(ratoon_device PRIVATE no_cuda/kv_store.cpp no_cuda/open.cpp)
endif()
