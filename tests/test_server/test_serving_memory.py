import subprocess
import sys

# In a process of its own, because the collector's settings cannot be put back.
ENDED_STREAM = """
import gc, weakref
from stretto.server.commands.memory import collect_only_new_objects

class Stream:
    def __init__(self):
        self.cycle = self

model = [[] for _ in range(500_000)]
collect_only_new_objects()
stream = Stream()
gc.collect(1)  # it lasts long enough to reach the oldest generation
ended = weakref.ref(stream)
del stream
later = [[] for _ in range(30_000)]
print(ended() is None, gc.get_freeze_count() > len(model))
"""


def test_the_cycles_of_a_long_stream_are_freed_soon_however_large_the_model():
    printed = subprocess.check_output([sys.executable, "-c", ENDED_STREAM], text=True)
    assert printed.split() == ["True", "True"]
