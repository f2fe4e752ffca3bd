"""Computes two chunks of a robot's actions, the second while the first is still being executed:
act.py MODEL IMAGE [PRESET]

It needs NumPy and Pillow.
"""

import sys

import numpy as np
from PIL import Image
from ratoon import Policy

if len(sys.argv) not in (3, 4):
    sys.exit("usage: act.py MODEL IMAGE [PRESET]")
policy = Policy.from_pretrained(sys.argv[1], preset=sys.argv[3] if len(sys.argv) == 4 else None)

# A real robot has a frame from each camera, and its joints' readings.
frame = np.asarray(Image.open(sys.argv[2]).convert("RGB"))
state = {key: np.zeros(size) for key, size in policy.state_parts.items()}
observation = dict.fromkeys(policy.cameras, frame) | state | {"prompt": "open the drawer"}
first = policy.infer(observation, seed=1)["actions"]

# Halfway through that chunk, ask for the next. Two more steps will pass before it is ready.
rest = first[policy.chunk_length // 2 :]
second = policy.infer(observation, seed=2, previous_actions=rest, inference_delay=2)["actions"]
np.savetxt(sys.stdout, second, fmt="%.4f")
