find_package(Boost CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(zstd_LIBRARY zstd REQUIRED)

ratoon_layer(http USES core)
target_link_libraries(ratoon_http PRIVATE Boost::headers ZLIB::ZLIB ${zstd_LIBRARY})
