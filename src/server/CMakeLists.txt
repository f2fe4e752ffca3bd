ratoon_layer(server USES assistant decide http FOLDERS dialects)
