ratoon_layer(assistant USES chat grammar)
