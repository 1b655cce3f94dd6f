"""Our LoadGen client for OpenAI-compatible servers. It runs as a child, and needs no PyTorch."""
