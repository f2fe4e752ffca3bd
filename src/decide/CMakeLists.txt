ratoon_layer(decide USES checkpoint text engine)

add_executable(refund_example ${PROJECT_SOURCE_DIR}/examples/refund.cpp)
target_link_libraries(refund_example PRIVATE ratoon_decide)
