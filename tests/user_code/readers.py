"""Ways to read a price. Each has the code that reads it, and a function that writes it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas

NAME = '"pri" + "ce"'
"""No source names the file, so only its place in the project makes it count."""


def write_text(price):
    Path("price.txt").write_text(str(price))


def write_parquet(price):
    pandas.DataFrame({"price": [price]}).to_parquet("price.parquet")


def write_database(price):
    with closing(sqlite3.connect("price.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS prices (price)")
        database.execute("DELETE FROM prices")
        database.execute("INSERT INTO prices VALUES (?)", [price])


def write_hdf5(price):
    import h5py

    with h5py.File("price.h5", "w") as file:
        file["price"] = [price]


def write_image(price):
    import cv2

    cv2.imwrite("price.png", np.full((1, 1), price, np.uint8))


READERS = {
    "Python": (f"PRICE = open({NAME} + '.txt').read()", write_text),
    "pandas": (
        f"import pandas\nPRICE = float(pandas.read_parquet({NAME} + '.parquet').price[0])",
        write_parquet,
    ),
    "pyarrow": (
        "import pyarrow.parquet\n"
        f"PRICE = pyarrow.parquet.read_table({NAME} + '.parquet')[0][0].as_py()",
        write_parquet,
    ),
    "SQLite": (
        f"import sqlite3\nURI = 'file:' + {NAME} + '.db?mode=ro'\n"
        "PRICE = sqlite3.connect(URI, uri=True).execute('SELECT * FROM prices').fetchone()[0]",
        write_database,
    ),
    "a subprocess": (
        f"import subprocess\nPRICE = subprocess.check_output(['cat', {NAME} + '.txt'])",
        write_text,
    ),
    "h5py": (f"import h5py\nPRICE = h5py.File({NAME} + '.h5')['price'][0]", write_hdf5),
    "OpenCV": (f"import cv2\nPRICE = cv2.imread({NAME} + '.png').max()", write_image),
    "ctypes": (
        "import ctypes\nlibc, text = ctypes.CDLL(None), ctypes.create_string_buffer(9)\n"
        f"libc.read(libc.open(({NAME} + '.txt').encode(), 0), text, 8)\nPRICE = text.value",
        write_text,
    ),
}
