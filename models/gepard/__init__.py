"""Gepard: a Qwen3.5 talker that draws 32 codes a frame, voiced by NanoCodec."""
