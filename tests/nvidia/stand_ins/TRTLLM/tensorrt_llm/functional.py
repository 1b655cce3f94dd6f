from enum import IntEnum

LayerNormType = IntEnum("LayerNormType", {"LayerNorm": 0})
LayerNormPositionType = IntEnum("LayerNormPositionType", {"pre_layernorm": 0})
