"""Reading and resizing frames, against Pillow, openpi's client and PyTorch."""

import json
import struct
import subprocess
import zlib

import numpy as np
import pytest
import torch
from groot_checkpoints import AREA_SIZES, RECORDINGS
from openpi_client.image_tools import resize_with_pad
from pi_checkpoints import seeded_frame
from PIL import Image, PngImagePlugin

FRAME = Image.fromarray(seeded_frame("file", 45, 67))
SIZES = [
    (480, 640),
    (224, 224),
    (225, 223),
    (1080, 1920),
    (641, 359),
    (57, 101),
    (1, 1),
    (3, 600),
    (224, 100),
]
SIZES += [(side, side) for side in (97, 229, 256)]


@pytest.fixture
def probe(build, tmp_path):
    def run(path, *kind):
        command = [build / "image_probe", path, tmp_path / "out", *kind]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            assert done.returncode == 1
            return done.stderr
        if len(kind) == 2:
            return np.fromfile(tmp_path / "out", np.float32).reshape(224, 224, 3)
        return np.fromfile(tmp_path / "out", np.uint8).reshape(*map(int, done.stdout.split()), 3)

    return run


def with_gamma():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    return chunks


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        *((mode, "a.png", {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("P", "a.png", {"transparency": 3}),
        ("RGB", "a.png", {"pnginfo": with_gamma()}),
        ("RGB", "a.jpg", {}),
        ("RGB", "a.jpg", {"subsampling": 0, "progressive": True}),
        ("L", "a.jpg", {}),
        ("RGB", "misnamed.png", {"format": "JPEG"}),
    ],
)
def test_a_file_has_the_pixels_that_pillow_reads(probe, tmp_path, mode, name, options):
    image = FRAME.convert(mode)
    if mode.endswith("A"):
        image.putalpha(100)
    image.save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as stored:
        np.testing.assert_array_equal(probe(tmp_path / name), stored.convert("RGB"))


def test_sixteen_bits_become_their_upper_eight(probe, tmp_path):
    levels = np.arange(0, 65536, 257, np.uint16).reshape(16, 16)
    Image.fromarray(levels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(probe(tmp_path / "a.png")[..., 1], levels >> 8)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_file_cut_short_is_refused(probe, tmp_path, name):
    FRAME.save(path := tmp_path / name)
    whole = path.read_bytes()
    for length in (0, 2, 20, len(whole) // 2, len(whole) - 13):
        path.write_bytes(whole[:length])
        assert str(probe(path)).startswith(f"{path}: "), length


def test_other_files_are_refused(probe, tmp_path):
    FRAME.save(path := tmp_path / "a.bmp")
    assert "must be a PNG or a JPEG" in probe(path)
    FRAME.convert("CMYK").save(path := tmp_path / "a.jpg")
    assert "CMYK" in probe(path)
    FRAME.save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 900_000, 900_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "is 900000 by 900000" in probe(path)
    Image.new("RGB", (500, 2)).save(path)
    assert "too thin" in probe(path, "openpi", "1")


@pytest.mark.parametrize("bands", ["1", "5"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_letterboxes(probe, tmp_path, size, bands):
    frame = seeded_frame("letterbox", *size)
    Image.fromarray(frame).save(path := tmp_path / "a.png", compress_level=0)
    np.testing.assert_array_equal(
        np.round((probe(path, "openpi", bands) + 1) * 127.5), resize_with_pad(frame, 224, 224)
    )

    height, width = (int(length / (max(size) / 224)) for length in size)
    planes = torch.from_numpy(frame).permute(2, 0, 1)[None] / 255
    small = torch.nn.functional.interpolate(planes, (height, width), mode="bilinear")[0].permute(1, 2, 0)
    for kind, border in [("lerobot", -1), ("lerobot_0_4", -3)]:
        wanted = np.full((224, 224, 3), border, np.float32)
        wanted[(224 - height) // 2 :, (224 - width) // 2 :][:height, :width] = small * 2 - 1
        # A position near 2,000 has a float32 step of 1e-4.
        np.testing.assert_allclose(probe(path, kind, bands), wanted, atol=3e-4)


def resized(probe, tmp_path, frame, kind, size):
    Image.fromarray(frame).save(tmp_path / "frame.png", compress_level=0)
    return probe(tmp_path / "frame.png", kind, *map(str, size))


def test_resizing_by_area_is_opencvs(probe, tmp_path):
    ours = [resized(probe, tmp_path, seeded_frame("area", *old), "area", new) for old, new in AREA_SIZES]
    assert (
        list(map(zlib.crc32, ours)) == json.loads((RECORDINGS / "index.json").read_text())["area_checksums"]
    )


@pytest.mark.parametrize(("old", "new"), AREA_SIZES)
def test_bicubic_resizing_is_pillows_and_pytorchs(probe, tmp_path, old, new):
    frame = (seeded_frame("cubic", *old) > 128) * np.uint8(255)  # whose edges overshoot
    # Across, then down, as Pillow 12 does. Pillow 13 may take the cheaper order.
    pillows = Image.fromarray(frame).resize((new[1], old[0])).resize(new[::-1])
    assert np.array_equal(resized(probe, tmp_path, frame, "pillow_bicubic", new), pillows)
    planes = torch.nn.functional.interpolate(
        torch.tensor(frame).permute(2, 0, 1)[None], new, mode="bicubic", antialias=True
    )
    assert np.array_equal(resized(probe, tmp_path, frame, "pytorch_bicubic", new), planes[0].permute(1, 2, 0))
