"""The questions of refund.json for every row, on two Ray actors: ray_bulk.py MODEL ROWS NEW_FOLDER"""

import sys
from pathlib import Path

import ratoon.ray
from ray.data import SaveMode

if len(sys.argv) != 4:
    sys.exit("usage: ray_bulk.py MODEL ROWS NEW_FOLDER")
model, rows, output = sys.argv[1:]
answers = ratoon.ray.decide(rows, Path(__file__).with_name("refund.json"), model=model, actors=2)
# By default Ray adds to the folder, so a second run would double its rows.
answers.write_parquet(output, mode=SaveMode.ERROR)
