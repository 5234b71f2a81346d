"""What the workers import: the workflows that their environment names."""

import os

from tests.model import generator
from tests.model.cases import PLANS_VARIABLE
from tests.model.faults import canary
from tests.model.workflows import build

_maker, _seed, _count = os.environ[PLANS_VARIABLE].split()
workflows = [canary, *map(build, getattr(generator, _maker)(int(_seed), int(_count)))]
