add_executable(predictions predictions.cpp)
target_link_libraries(predictions PRIVATE ratoon::ratoon)

if(RATOON_SERVER)
  add_executable(seeded_server seeded_server.cpp)
  target_link_libraries(seeded_server PRIVATE ratoon_server)
endif()
