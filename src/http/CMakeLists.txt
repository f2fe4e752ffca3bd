ratoon_layer(http USES core)
