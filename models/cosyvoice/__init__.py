"""CosyVoice 2 and 3: a Qwen2 language model, a flow from its tokens to mel, and HiFT."""
