ratoon_layer(chat USES pretrained)
