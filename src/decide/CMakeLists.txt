ratoon_layer(decide USES pretrained)
