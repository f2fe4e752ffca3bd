find_package(PNG REQUIRED)
find_library(turbojpeg_LIBRARY turbojpeg REQUIRED)
find_path(turbojpeg_INCLUDE_DIR turbojpeg.h REQUIRED)

ratoon_layer(image USES core)
target_include_directories(ratoon_image SYSTEM PRIVATE ${turbojpeg_INCLUDE_DIR})
target_link_libraries(ratoon_image PRIVATE PNG::PNG ${turbojpeg_LIBRARY})
# Its loops are left to the compiler to vectorise.
target_compile_options(ratoon_image PRIVATE -O3)
