"""OpenAI's Whisper, on transformers' networks."""
