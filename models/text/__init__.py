"""Text front ends: from what a caller writes to the phones that a model reads.

Start at `frontend.py`. Each language is a folder named by its code, whose `__init__.py` has its
two steps: text to words, and words to phones. Everything is safe to call from several threads, and
takes time linear in the text.
"""
