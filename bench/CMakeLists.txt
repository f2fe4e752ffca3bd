add_executable(kv_divergence kv_divergence.cpp)
target_link_libraries(kv_divergence PRIVATE ratoon::ratoon)
