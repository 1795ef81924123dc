"""Tells English from CosyVoice's other languages in Latin script, whose numbers are not English."""

import re
from collections import Counter

# Common words, model-written. None of another language's is also ordinary English.
_WORDS = {
    "en": """the and of to is are was were it that this with for you your have has had not be been
        we they he she his her my our at on from what which there would can please by or but""",
    "de": """der das und ist sind nicht ich bin sie wir ein eine einen einem mit zu zum zur auf für
        auch sich dem nach bei aus wird habe haben bitte uhr um im sehr oder aber kostet jahre""",
    "es": """el los las una es está están por para que del su sus muy pero tengo tiene
        hola gracias años más cuesta hoy este esta como ¿ ¡""",
    "fr": """le les une est sont je il elle nous vous dans pas qui avec sur ce cette ai
        à ans très mais bonjour merci coûte heures suis""",
    "it": """gli è sono che della nel alla questo questa anche ho hai abbiamo anni più
        molto grazie ciao buongiorno oggi alle""",
}
_LANGUAGES = {word: language for language, words in _WORDS.items() for word in words.split()}
_WORD = re.compile(r"[^\W\d_]+|[¿¡]")


def latin_language(text: str) -> str | None:
    """The one with most of its common words in the text; English in a tie, and None with no sign.

    A capital after the first word marks a name, as in "Los Angeles", or an abbreviation. Words that
    English names and citations use, such as "von" and "et al.", are not listed.
    """
    words = _WORD.findall(text)
    if len(words) > 1 and words[0].istitle() and words[1].islower():
        words[0] = words[0].lower()
    counts = Counter(_LANGUAGES[word] for word in words if word in _LANGUAGES)
    return max(_WORDS, key=counts.__getitem__) if counts else None
