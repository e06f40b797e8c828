"""A running product along the last axis, in NumPy or PyTorch, and its derivatives.

Like the kernels, it keeps exponents apart, so that nothing leaves float64's range on its way to a result that fits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Parts = tuple[Any, ...]


class RunningProduct(NamedTuple):
    """A scaled number is a pair: a fraction, and an exponent that has no slope."""

    xp: Any
    concatenate: Callable[..., Any]  # PyTorch batches gradients through `cat`, but not through its alias

    def values(self, rows: Any) -> Any:
        exponents = self.xp.floor(self._log_size(rows).cumsum(-1))
        near_one = self._times_power(rows, self._shifted(exponents, 0) - exponents).cumprod(-1)
        return self._times_power(near_one, exponents)

    def gradient(self, rows: Any, gradients: Any) -> Any:
        flip = self.xp.flip
        carried = self._recurrence(self._shifted(flip(rows, (-1,)), 1), self._scaled(flip(gradients, (-1,))))
        return self._times_power(*self._rate_times(tuple(flip(x, (-1,)) for x in carried), self._before(rows)))

    def tangent(self, rows: Any, tangents: Any) -> Any:
        own = self._rate_times(self._scaled(tangents), self._before(rows))
        return self._times_power(*self._recurrence(rows, own))

    def _prefixes(self, merge: Callable[[Parts, Parts], Parts], parts: Parts) -> Parts:
        distance = 1
        while distance < parts[0].shape[-1]:
            merged = merge(tuple(x[..., :-distance] for x in parts), tuple(x[..., distance:] for x in parts))
            parts = tuple(self.concatenate([x[..., :distance], y], -1) for x, y in zip(parts, merged, strict=True))
            distance *= 2
        return parts

    def _shifted(self, rows: Any, first: float) -> Any:
        return self.concatenate([self.xp.full_like(rows[..., :1], first), rows[..., :-1]], -1)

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

    def _log_size(self, x: Any) -> Any:
        return self.xp.log2(self.xp.where(self.xp.isfinite(x) & (x != 0), abs(x), 1))

    def _scaled(self, x: Any, exponent: Any = 0) -> Parts:
        own = self.xp.floor(self._log_size(x))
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
