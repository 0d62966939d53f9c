import json
import pickle
from pathlib import Path

from .cases import cases, digest, stored

folder = Path(__file__).parent
digests = {name: digest(run("cpu")) for name, run in cases().items()}
(folder / "pickles").mkdir()
for name, (value, use) in stored().items():
    (folder / "pickles" / f"{name.replace(' ', '_')}.pickle").write_bytes(data := pickle.dumps(value))
    digests[f"pickled {name}"] = digest(use(pickle.loads(data)))
(folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
