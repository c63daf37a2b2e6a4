"""A whole training job: data, the loop, tests, reports and snapshots."""
