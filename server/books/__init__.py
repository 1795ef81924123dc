"""Narration for `stretto say`: from a text or an EPUB, through passages, to audio and cues."""
