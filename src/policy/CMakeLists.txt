ratoon_layer(policy USES chat image)
