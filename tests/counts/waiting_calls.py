"""Calls with the number of hidden syncs in each, as source for a user's test."""

CALLS = """
    def put(x, index, value):
        x[index] = value

    def calls_on(device):
        x, rows = torch.ones(8, 8, device=device), torch.arange(8, device=device)
        mask, row = rows > 3, torch.ones(8, device=device)
        return {
            "mask": (1, lambda: x[mask]),
            "put_by_mask": (1, lambda: put(x, mask, row)),
            "nonzero": (1, lambda: mask.nonzero()),
            "where": (1, lambda: torch.where(mask)),
            "masked_select": (1, lambda: x.masked_select(mask)),
            "unique": (1, lambda: rows.unique()),
            "unique_consecutive": (1, lambda: rows.unique_consecutive()),
            "bincount": (1, lambda: rows.bincount()),
            "repeats": (1, lambda: row.repeat_interleave(rows)),
            "inverse": (1, lambda: torch.linalg.inv(row.diag())),
            "rows": (0, lambda: x[rows]),
            "put_by_rows": (0, lambda: put(x, rows, row)),
            "fill_by_mask": (0, lambda: put(x, mask, 1.0)),
            "choose": (0, lambda: torch.where(mask, x, x)),
            "fixed_repeats": (0, lambda: row.repeat_interleave(2)),
            "sized_repeats": (0, lambda: row.repeat_interleave(rows, output_size=28)),
        }

    def measured(torchperf, call):
        torchperf.using(calls=2).forward(call)
        return list(torchperf.results.values())[-1].metrics
"""
