"""What the second release gave and stored: seeded results, pickles, configs and loader checkpoints of version 2.

`python -m tests.released.second`, run against that release, wrote `files/`, `pickles/` and the JSON files.
"""
