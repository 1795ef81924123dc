"""How many sentences of 4 s each card holds at once, by the budget's arithmetic at real sizes."""

from functools import partial

from support.real_sizes import sized_cosyvoice, sized_gepard
from support.sizing import GIB, SENTENCE, held, sized_sovits

from stretto.engine import LoadError, Request

# What is left to a process after the driver's share and its own context, and whether in bfloat16.
CARDS = {
    "8 GB": (7.2, True),
    "12 GB": (11.2, True),
    "T4": (14.3, False),
    "16 GB": (15.2, True),
    "24 GB": (21.7, True),
    "80 GB": (78.5, True),
}


def main():
    sovits = sized_sovits()
    families = {
        "GPT-SoVITS v2": lambda *_: sovits,
        "CosyVoice 2": partial(sized_cosyvoice, "v2"),
        "CosyVoice 3": partial(sized_cosyvoice, "v3"),
        "Gepard": sized_gepard,
    }
    print(f"{'':14}", *(f"{card:>6}" for card in CARDS))
    for name, build in families.items():
        counts = []
        for free, bfloat16 in CARDS.values():
            model = build(int(free * GIB), bfloat16)
            prompt = next(model.prompts(Request(text=SENTENCE)))
            try:
                counts.append(held(model.spec, prompt, int(free * GIB)))
            except LoadError:
                counts.append(0)
        print(f"{name:14}", *(f"{count:6}" for count in counts))


if __name__ == "__main__":
    main()
