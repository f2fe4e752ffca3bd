ratoon_layer(grammar USES text)
