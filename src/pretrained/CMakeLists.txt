ratoon_layer(pretrained USES checkpoint text engine)
