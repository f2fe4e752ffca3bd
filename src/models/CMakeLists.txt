ratoon_layer(models USES device checkpoint)
