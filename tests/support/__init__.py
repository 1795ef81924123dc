"""What tests and benchmarks share. No test imports another."""

from pathlib import Path

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent
SENTENCES = (TESTS / "sentences.txt").read_text(encoding="utf-8").splitlines()
