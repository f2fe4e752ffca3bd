"""Two replicas of the server on Ray, until Ctrl-C: ray_serve.py MODEL PORT"""

import contextlib
import sys

import ratoon.ray
from ray import serve

if len(sys.argv) != 3:
    sys.exit("usage: ray_serve.py MODEL PORT")
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])})
with contextlib.suppress(KeyboardInterrupt):
    serve.run(ratoon.ray.application(model=sys.argv[1], replicas=2, cache_mb=512), blocking=True)
