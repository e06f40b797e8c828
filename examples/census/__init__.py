"""The memory-bound kernels that projects write by hand, each in a few lines. docs/census.md lists them."""

from . import activations, experts, indexing, losses, norms, optimizers, quantization, rotary, selection

_MODULES = (activations, norms, losses, rotary, quantization, optimizers, indexing, experts, selection)

SUBJECTS = [each.subject for each in _MODULES]
OPERATIONS = [each for subject in SUBJECTS for each in subject.operations]
