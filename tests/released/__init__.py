"""What the releases gave and stored. Later versions must give the same, and open all of it.

`python -m tests.released`, run against the first release, wrote `digests.json` and `pickles/`. `second/` has the same
for the second release. They are never rewritten.
"""
