"""VibeVoice-ASR: transformers' audio encoders, and a Qwen2 decoder in the engine's batch."""
