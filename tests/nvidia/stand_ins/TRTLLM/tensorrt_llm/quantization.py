QuantAlgo = str
