find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_library(pcre2-8_LIBRARY pcre2-8 REQUIRED)
find_path(pcre2-8_INCLUDE_DIR pcre2.h REQUIRED)

ratoon_layer(checkpoint USES core FOLDERS hub)
target_include_directories(ratoon_checkpoint SYSTEM PRIVATE ${pcre2-8_INCLUDE_DIR})
target_link_libraries(ratoon_checkpoint PRIVATE CURL::libcurl OpenSSL::Crypto ${pcre2-8_LIBRARY})
