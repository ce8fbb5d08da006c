"""The races, for the mean score of 16 seeds that train at once."""

from functools import partial

import races

measure = partial(races.measure, seeds=16)
