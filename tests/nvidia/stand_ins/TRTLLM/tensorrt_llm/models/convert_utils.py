def weight_only_quantize_dict(weights, **_):
    return weights
