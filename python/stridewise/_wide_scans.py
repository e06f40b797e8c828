"""The scans whose values or slopes would leave float64's range on their way, in NumPy or PyTorch, along the last axis.

Like the kernels, they keep a product's exponent apart, and the greatest term of a sum of exponentials.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Parts = tuple[Any, ...]


class WideScans(NamedTuple):
    """A scaled number is a pair: a fraction, and an exponent that has no slope."""

    xp: Any
    detach: Callable[[Any], Any]

    def product(self, rows: Any) -> Any:
        return self._times_power(*self._prefixes(self._times, self._scaled(rows)))

    def gradient_of_product(self, rows: Any, gradients: Any) -> Any:
        flip = self.xp.flip
        carried = self._recurrence(self._shifted(flip(rows, (-1,)), 1), self._scaled(flip(gradients, (-1,))))
        return self._times_power(*self._rate_times(tuple(flip(x, (-1,)) for x in carried), self._before(rows)))

    def tangent_of_product(self, rows: Any, tangents: Any) -> Any:
        own = self._rate_times(self._scaled(tangents), self._before(rows))
        return self._times_power(*self._recurrence(rows, own))

    def logsumexp(self, rows: Any, greatest: Any) -> Any:
        """`greatest` is the running one. Where that is infinite it is the result, and has its slope."""
        xp, base = self.xp, self.detach(greatest)
        is_infinite = xp.isinf(base)

        def share(x: Any) -> Any:
            return xp.exp(xp.where(is_infinite, 0, x - base))

        def follow(first: Parts, second: Parts) -> Parts:
            return first[0] * second[0], first[1] * second[0] + second[1]

        sums = self._prefixes(follow, (share(self._shifted(base, -xp.inf)), share(rows)))[1]
        return xp.where(is_infinite, greatest, base + xp.log(sums))

    def _prefixes(self, merge: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
        distance = 1
        while distance < parts[0].shape[-1]:
            merged = merge(tuple(x[..., :-distance] for x in parts), tuple(x[..., distance:] for x in parts))
            parts = tuple(self.xp.concatenate([x[..., :distance], y], -1) for x, y in zip(parts, merged, strict=True))
            distance *= 2
        return parts

    def _shifted(self, rows: Any, first: float) -> Any:
        return self.xp.concatenate([self.xp.full_like(rows[..., :1], first), rows[..., :-1]], -1)

    def _before(self, rows: Any) -> Parts:
        return self._prefixes(self._times, self._scaled(self._shifted(rows, 1)))

    def _recurrence(self, factors: Any, offsets: Parts) -> Parts:
        def follow(first: Parts, second: Parts) -> Parts:
            return *self._times(first[:2], second[:2]), *self._plus(self._rate_times(first[2:], second[:2]), second[2:])

        return self._prefixes(follow, (*self._scaled(factors), *offsets))[2:]

    def _times_power(self, x: Any, exponent: Any) -> Any:
        """In three steps, so that each factor is finite."""
        exponent = self.xp.clip(exponent, -3000, 3000)
        third = self.xp.trunc(exponent / 3)
        return x * self.xp.exp2(third) * self.xp.exp2(third) * self.xp.exp2(exponent - 2 * third)

    def _scaled(self, x: Any, exponent: Any = 0) -> Parts:
        xp, size = self.xp, abs(self.detach(x))
        own = xp.floor(xp.log2(xp.where(xp.isfinite(size) & (size > 0), size, 1)))
        return self._times_power(x, -own), exponent + own

    def _times(self, a: Parts, b: Parts) -> Parts:
        return self._scaled(a[0] * b[0], a[1] + b[1])

    def _rate_times(self, rate: Parts, factor: Parts) -> Parts:
        """A rate of 0 is none, whatever it is multiplied by."""
        return self._times(
            rate, (self.xp.where((rate[0] == 0) & ~self.xp.isfinite(factor[0]), 0, factor[0]), factor[1])
        )

    def _plus(self, a: Parts, b: Parts) -> Parts:
        xp = self.xp
        exponent = xp.where(a[0] == 0, b[1], xp.where(b[0] == 0, a[1], xp.maximum(a[1], b[1])))
        return self._scaled(
            self._times_power(a[0], a[1] - exponent) + self._times_power(b[0], b[1] - exponent), exponent
        )
