"""The KV cache and the ops of a decoding step.

An op and its twin, the plain implementation, live in `NAME.py`. Its Triton kernel lives in
`NAME_triton.py`, which is imported only when it first runs.
"""
