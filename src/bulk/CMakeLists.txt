ratoon_layer(bulk USES table evaluate)
