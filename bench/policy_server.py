"""What a running server adds to a policy's inference, for a frame of 640 by 480 from each camera.

That is its time from a message's first byte to the reply's last, less the model's. It needs openpi-client.
"""

import argparse
import json
import statistics

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--channels-first", action="store_true", help="as ALOHA's client sends frames")
    args = parser.parse_args()

    client = WebsocketClientPolicy("127.0.0.1", args.port)
    metadata, random = client.get_server_metadata(), np.random.default_rng(0)
    shape = (3, 480, 640) if args.channels_first else (480, 640, 3)
    frames = {camera: random.integers(0, 256, shape, np.uint8) for camera in metadata["cameras"]}
    model_ms, after_arrival_ms, total_ms = [], [], []
    for _ in range(args.runs + 1):
        state = {key: random.uniform(-1, 1, size) for key, size in metadata["state"].items()}
        reply = client.infer(frames | state | {"prompt": "fold the towel"})
        model_ms.append(reply["policy_timing"]["infer_ms"])
        after_arrival_ms.append(reply["server_timing"]["infer_ms"] - model_ms[-1])
        total_ms.append(reply["server_timing"].get("prev_total_ms"))
    # Each reply has the total of the one before.
    totals = total_ms[1:]
    figures = {
        "added_median_ms": statistics.median(
            total - model for total, model in zip(totals, model_ms, strict=False)
        ),
        "added_after_arrival_ms": statistics.median(after_arrival_ms),
        "median_ms": statistics.median(totals),
        "p99_ms": statistics.quantiles(totals, n=100)[-1],
    }
    print(json.dumps({"cameras": len(frames)} | {name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
