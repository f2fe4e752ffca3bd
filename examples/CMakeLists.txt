foreach(name act own_attention refund two_endings)
  add_executable(${name}_example ${name}.cpp)
  target_link_libraries(${name}_example PRIVATE ratoon::ratoon)
endforeach()
