ratoon_layer(checkpoint USES core)
