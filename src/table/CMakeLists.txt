ratoon_layer(table USES text)
