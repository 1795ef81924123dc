"""Reads prices."""

import re
import unicodedata

from stretto.models.text.en import numbers, units
from stretto.models.text.en.numbers import NUMBER, START
from stretto.models.text.rules import Match, Rules, follows
from stretto.models.text.sign_names import SIGNS, any_sign, english_name
from stretto.models.text.tables import any_of, word_map, word_set

RULES = Rules(spaced=True, needs=r"\d")

_SIGNS = frozenset(sign for sign in SIGNS if unicodedata.category(sign) == "Sc")
SIGN = any_sign(_SIGNS)
_NAMES = {sign: english_name(sign) for sign in _SIGNS} | word_map(
    """
    ₹ rupee, ₺ Turkish lira, ₪ shekel, ฿ baht, ৳ taka, ៛ riel, Rs rupee, Rs. rupee, R$ real,
    US$ dollar, A$ Australian dollar, AU$ Australian dollar, C$ Canadian dollar,
    CA$ Canadian dollar, CAN$ Canadian dollar, NZ$ New Zealand dollar, HK$ Hong Kong dollar,
    NT$ Taiwan dollar, SG$ Singapore dollar, MX$ Mexican peso, Mex$ Mexican peso, CN¥ yuan, JP¥ yen,
    USD dollar, GBP pound, EUR euro, INR rupee, JPY yen, CNY yuan, RMB yuan, KRW won, RUB ruble,
    AUD Australian dollar, CAD Canadian dollar, NZD New Zealand dollar, HKD Hong Kong dollar,
    SGD Singapore dollar, TWD Taiwan dollar, CHF Swiss franc, MXN Mexican peso, BRL real, ZAR rand,
    SEK Swedish krona, NOK Norwegian krone, DKK Danish krone, PLN zloty, AED dirham, THB baht,
    S$ Singapore dollar, BTC bitcoin
    """
)
_PLURALS = word_map("penny pence, real reais, krona kronor, krone kroner, paisa paise")
_UNCHANGED = word_set("yen yuan won baht dong rand lira naira taka kip")
_HUNDREDTHS = word_map("dollar cent, euro cent, pound penny")
MULTIPLIERS = word_map(
    "k thousand, m million, mm million, mn million, b billion, bn billion, t trillion, tn trillion"
)

_CODE = any_of(name for name in _NAMES if len(name) == 3 and name.isalpha())
_PREFIX = rf"(?:\b{any_of(name for name in _NAMES if len(name) > 1)}|{SIGN})"
_SHORT_SCALE = rf"(?i:{any_of(MULTIPLIERS)})"
_SCALE = (
    r"(?:[ -]?(?P<scale>(?i:hundred|thousand|[mb]illion|trillion|lakh|crore))s?\b"
    rf"|(?: (?=[BMKbmk]\b(?![-.&/]\w)|[mb]n))?(?P<short>{_SHORT_SCALE})\b)?"
)


def plural_name(currency: str) -> str | None:
    return _plural(_NAMES[currency]) if currency in _NAMES else None


def _plural(name: str) -> str:
    *country, coin = name.split()
    return " ".join([*country, _PLURALS.get(coin, coin + "s" * (coin not in _UNCHANGED))])


RULES.replace(rf"({SIGN})-(?=\.?\d)", r"negative \1")


@RULES.on(r"(?<=€)\d{1,3}(?:\.\d{3})*+,\d\d\b|(?<![\d.,])\d{1,3}(?:\.\d{3}){0,4},\d\d(?= ?€)")
def _decimal_comma(match: Match) -> str:
    return match[0].replace(".", "").replace(",", ".")


@RULES.on(
    rf"(?:\b(?P<code>{_CODE}) ?(?={SIGN}))?(?P<sign>{_PREFIX}) ?(?P<amount>{NUMBER})"
    rf"(?:(?P<first>{_SHORT_SCALE})?(?:[-–]| to (?=[\d.]+ [mb]illion))(?P<upper>{NUMBER}))?{_SCALE}"
    rf"(?: (?P<last>{_CODE})\b)?{units.PER_ANYTHING}"
    rf"(?P<range> ?[-–] ?(?={_PREFIX} ?\d))?(?:[ -](?P<name>(?:dollar|pound|euro)s?)\b)?"
    r"(?P<hyphen>-(?=[A-Za-z]))?"
)
def _price(match: Match) -> str:
    name = _NAMES[match["code"] or match["last"] or match["sign"]]
    other_word = f" {match['name']}" if match["name"] not in (None, name, _plural(name)) else ""
    is_joined = match["hyphen"] or f"-{match['scale']}" in match[0]
    describes = bool(is_joined or match["name"] == name or follows(units.ARTICLE, match))
    if match["upper"] or _scale(match):
        amounts = [
            numbers.decimal(match["amount"]),
            MULTIPLIERS.get((match["first"] or "").lower()),
        ]
        amounts += ["to", numbers.decimal(match["upper"])] if match["upper"] else []
        words = " ".join(
            filter(None, [*amounts, _scale(match), name if describes else _plural(name)])
        )
    else:
        words = _amount(match["amount"], name, describes)
    return words + units.per(match) + (" to" if match["range"] else "") + other_word


@RULES.on(rf"{START}(?P<amount>{NUMBER}){_SCALE} ?(?P<sign>{SIGN}|{_CODE}\b){units.PER_ANYTHING}")
def _sign_last(match: Match) -> str:
    name = _NAMES[match["sign"]]
    if scale := _scale(match):
        return f"{numbers.decimal(match['amount'])} {scale} {_plural(name)}{units.per(match)}"
    return _amount(match["amount"], name, describes=False) + units.per(match)


def _scale(match: Match) -> str:
    return (match["scale"] or MULTIPLIERS.get((match["short"] or "").lower(), "")).lower()


def _amount(written: str, name: str, describes: bool) -> str:
    """An amount that describes a noun is singular: "a twenty dollar bill"."""

    def counted(number: str, coin: str) -> str:
        return f"{numbers.decimal(number)} {coin if describes or number == '1' else _plural(coin)}"

    whole, _, places = written.partition(".")
    places, hundredth = places.rstrip("0"), _HUNDREDTHS.get(re.sub(".* ", "", name))
    if not places:
        return counted(whole or "0", name)
    if len(places) > 2 or not hundredth:
        return counted(f"{whole}.{places}", name)
    cents = counted(places.ljust(2, "0").lstrip("0"), hundredth)
    return f"{counted(whole, name)} and {cents}" if whole.strip("0") else cents
