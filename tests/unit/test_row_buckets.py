"""The batch sizes for which graphs are compiled."""

from nat_lightning.inference.graphs import row_bucket


def test_row_buckets_are_few_and_waste_little():
    assert sorted({row_bucket(rows) for rows in range(1, 25)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24]
    assert all(rows <= row_bucket(rows) < 1.5 * rows for rows in range(1, 5000))
