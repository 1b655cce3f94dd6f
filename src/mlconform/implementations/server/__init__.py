"""The `server` kind: an OpenAI-compatible server, driven by our own LoadGen client."""
