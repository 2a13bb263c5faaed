import multiprocessing
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

from speechlm.data.mixture import Mixture, Pool
from speechlm.training.config import Schedule
from speechlm.training.feeding import Feed, own_steps


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_end_with_a_step_that_fails():
    feed, before = Feed(Mixture([Pool(None, np.arange(4))], 0), attrgetter("member")), multiprocessing.active_children()
    loading = own_steps(feed, Schedule(steps=1, batch=4, workers=1), SimpleNamespace(rank=0, size=1), 0)
    with pytest.raises(MemoryError), loading as steps:
        assert sorted(next(steps)) == [0, 1, 2, 3]
        raise MemoryError
    assert multiprocessing.active_children() == before
