"""What version 0.1.0 gave and stored. Later versions must give the same, and open all of it.

`python -m tests.released`, run against that version, wrote `digests.json` and `pickles/`. They are never rewritten.
"""
