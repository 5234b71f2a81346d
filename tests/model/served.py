"""What the workers import: the workflows of the seed in their environment."""

import os

from tests.model.cases import SEED_VARIABLE, plans_of
from tests.model.workflows import build

workflows = [build(plan) for plan in plans_of(int(os.environ[SEED_VARIABLE]))]
