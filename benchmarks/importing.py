"""How the time and peak memory of `wakeline import` grow from 10,000 rows to 100,000.

Run it with `python benchmarks/importing.py`. Each size has a new database, whose start is not timed.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from wakeline import App, Entity, Key
from wakeline.storage.embedded import embedded_mongod


class Product(Entity):
    sku: Annotated[str, Key]
    name: str
    price: Decimal
    stock: int
    added: date


app = App(entities=[Product])


def measure(rows: int) -> tuple[float, float, float]:
    """The command's seconds, CPU seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as folder, embedded_mongod(Path(folder)) as url:
        file = Path(folder, "products.csv")
        with file.open("w") as out:
            out.write("sku;name;price;stock;added\n")
            out.writelines(f"{n:07};Product {n};{n % 900},50;{n % 70};{n % 28 + 1}/04/2026\n" for n in range(rows))
        command = [str(Path(sys.executable).with_name("wakeline")), "import", __file__, "Product", str(file)]
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--mongo-url", url])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The import failed")
        return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    small, large = measure(10_000), measure(100_000)
    for name, few, many in zip(["seconds", "CPU seconds", "peak MiB"], small, large, strict=True):
        print(f"{name}: {few:.1f} for 10,000 rows, {many:.1f} for 100,000, ratio {many / few:.2f}")
