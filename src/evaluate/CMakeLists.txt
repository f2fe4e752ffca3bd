ratoon_layer(evaluate USES decide)
