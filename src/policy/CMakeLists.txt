ratoon_layer(policy USES image pretrained)
