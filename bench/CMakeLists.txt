add_executable(kv_divergence kv_divergence.cpp)
target_link_libraries(kv_divergence PRIVATE ratoon::ratoon)

if(RATOON_SERVER)
  add_executable(seeded_server seeded_server.cpp)
  target_link_libraries(seeded_server PRIVATE ratoon_server)
endif()
