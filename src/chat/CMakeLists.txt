ratoon_layer(chat USES checkpoint text engine)
