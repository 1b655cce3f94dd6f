def fold_constants(model, **_):
    return model
