ratoon_layer(decide USES checkpoint text engine)
target_compile_features(ratoon_decide PUBLIC cxx_std_20)
add_library(ratoon::ratoon ALIAS ratoon_decide)
