"""The text-to-speech subset of OpenAI's Realtime protocol. docs/realtime.md is its manual."""
