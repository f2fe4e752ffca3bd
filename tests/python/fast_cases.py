"""What fast_record.py asks of LeRobot, and test_fast.py of Ratoon."""

from pathlib import Path

from pi_checkpoints import generator, seeded_frame

RECORDINGS = Path(__file__).with_name("fast_recordings")
CAMERAS = {"observation.images.top": (181, 243), "observation.images.wrist": (97, 64)}
STATE_SIZE, SHAPE = 8, (10, 7)
STEPS, LOGIT_STRIDE = 6, 3
PROMPT = " Open_the\nDrawer, É "


def observe(cameras=CAMERAS):
    frames = {name: seeded_frame(name, *CAMERAS[name]) for name in cameras}
    return frames, generator("fast").uniform(-1, 1, STATE_SIZE).astype("float32")
