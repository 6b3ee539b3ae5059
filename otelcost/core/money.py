"""Money as whole numbers of 10^-18 dollars, so that sums are exact in any order."""

from decimal import Context, Decimal
from fractions import Fraction

Money = int

DOLLAR: Money = 10**18
_WIDE = Context(prec=80)
PICODOLLAR: Money = 10**6


def from_usd(usd: Decimal | Fraction, per: int = 1) -> Money:
    """The price of one, where `usd` is that of `per`."""
    numerator, denominator = usd.as_integer_ratio()
    whole, rest = divmod(numerator * DOLLAR, denominator * per)
    return round(Fraction(numerator * DOLLAR, denominator * per)) if rest else whole


def from_reported(usd: float) -> Money:
    """Read a span's cost to 12 decimals: beyond them is only the emitter's floating-point noise."""
    amount = int(f"{usd:.12f}".replace(".", "")) * PICODOLLAR
    return PICODOLLAR if usd and not amount else amount


def to_usd(amount: Money) -> Decimal:
    whole, fraction = divmod(abs(amount), DOLLAR)
    return Decimal(f"{'-' if amount < 0 else ''}{whole}.{fraction:018}".rstrip("0"))


def dollars(usd: Decimal) -> str:
    """Round for display: to four decimals, to cents where that says as much, and never to zero."""
    size = abs(usd)
    places = 2 if size >= 100 or not size or (size >= 1 and size == round(size, 2)) else 4
    if 0 < size < 1 and not round(size, places):
        places = 1 - size.adjusted()
    return f"{'-' if usd < 0 else ''}${size.quantize(Decimal(1).scaleb(-places), context=_WIDE):,f}"
