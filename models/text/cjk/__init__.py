"""What the Chinese, Japanese and Korean front ends share."""
