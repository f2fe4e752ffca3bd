"""Runs one inference in pi_probe, and reads its trace."""

import json
import subprocess

import numpy as np
from PIL import Image


def trace(build, folder, model, frames, state, prompt, noise, device="cpu", **options):
    """The tokens, the actions, and each array of the trace, flattened. `folder` takes the files."""
    folder.mkdir(exist_ok=True)
    images = {camera: folder / f"{index}.png" for index, camera in enumerate(frames)}
    for camera, path in images.items():
        Image.fromarray(frames[camera]).save(path, compress_level=0)
    job = {"model": model, "device": device, "images": images, "prompt": prompt}
    job |= {"state": state.tolist(), "noise": noise.ravel().tolist()} | options
    (folder / "job.json").write_text(json.dumps(job, default=str))
    run = subprocess.run(
        [build / "pi_probe", folder], capture_output=True, text=True, timeout=600, check=False
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout) | {
        path.stem: np.fromfile(path, np.float32) for path in folder.glob("*.f32")
    }


def relative_error(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    assert ours.shape == theirs.shape
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
