ratoon_layer(cache USES core)
