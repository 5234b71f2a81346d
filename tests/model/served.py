"""What the workers import: the workflows that their environment names."""

import os

from tests.model.cases import PLANS_VARIABLE
from tests.model.generator import plans
from tests.model.workflows import build

workflows = [build(plan) for plan in plans(*map(int, os.environ[PLANS_VARIABLE].split()))]
