"""Imports entities from text files and workbooks, and exports them. Start with `importing.py` or `exporting.py`.

An import gets its records from `source.py`. That parses JSON with `json_records.py`, and has `csv_records.py` or
`workbook.py` give rows of cells to `table.py`. `values.py` then converts each value to the type that `fields.py` says
the entity class expects.
"""
