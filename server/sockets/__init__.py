"""What Realtime and Cartesia's WebSocket share: limits, growing texts, and speaking them."""
