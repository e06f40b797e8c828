"""The memory-bound kernels that projects write by hand, each in a few lines. docs/census.md lists them."""

from . import activations

SUBJECTS = [each.subject for each in (activations,)]
OPERATIONS = [each for subject in SUBJECTS for each in subject.operations]
