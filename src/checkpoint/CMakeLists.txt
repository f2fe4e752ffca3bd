find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

ratoon_layer(checkpoint USES core FOLDERS hub)
target_link_libraries(ratoon_checkpoint PRIVATE CURL::libcurl OpenSSL::Crypto)
