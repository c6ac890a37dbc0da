"""What the fork server loads, once, so that the tests' processes start at once. No thread may start here."""

import gc
from contextlib import suppress

import numba.np.arraymath  # noqa: F401
import pandas  # noqa: F401
import tensorboardX  # noqa: F401

import scalegcl.answers.jobs
import scalegcl.api
import scalegcl.cli
import scalegcl.pipeline.execution
from tests.support import skip_charts

with suppress(ImportError):
    import ray.job_submission
    import ray.train.torch  # noqa: F401

skip_charts(setattr)
scalegcl.base.progress._is_detailed = True  # Tests tell from the log which steps were done.
gc.freeze()
