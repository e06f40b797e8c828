"""Approximations in float on a GPU. docs/reference.md has their errors."""

from ._functions import binary, unary

exp, log, sin, cos = unary("fast::exp"), unary("fast::log"), unary("fast::sin"), unary("fast::cos")
tanh, sigmoid, normal_cdf = unary("fast::tanh"), unary("fast::sigmoid"), unary("fast::normal_cdf")
divide = binary("fast::divide")
