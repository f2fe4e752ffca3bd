ratoon_layer(decide USES checkpoint text engine)
target_compile_features(ratoon_decide PUBLIC cxx_std_20)
add_library(ratoon::decide ALIAS ratoon_decide)

add_executable(refund_example ${PROJECT_SOURCE_DIR}/examples/refund.cpp)
target_link_libraries(refund_example PRIVATE ratoon::decide)
