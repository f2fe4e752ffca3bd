ratoon_layer(engine USES cache models)
